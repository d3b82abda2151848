package etc_test

import (
	"bytes"
	"compress/gzip"
	"reflect"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/mapping"
	"github.com/peerbatch/peerbatch/pkg/mapping/etc"
)

func gzipped(text string) string {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, _ = zipper.Write([]byte(text)) // a buffer takes everything
	zipper.Close()
	return packed.String()
}

const classic = "2 3 0\n1\n2.5\n3\n40\ninf\n0\n"

func TestTheFormsOfOneMatrix(t *testing.T) {
	want := [][]float64{{1, 2.5, 3}, {40, mapping.Forbidden, 0}}
	for _, text := range []string{
		classic,
		gzipped(classic),
		"\ufeff2 3\r\n1\t2.5\t3\r\n\r\n4e1 Inf 0",
		"# two tasks\n2 3\n1 2.5 3 # the first\n40 inf 0\n",
	} {
		if p, err := etc.Read(strings.NewReader(text)); err != nil || !reflect.DeepEqual(p.Times, want) {
			t.Errorf("%q gives %v, %v", text, p, err)
		}
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "the file is empty",
		"1.5 2.5\n3 4\n":         `line 1: found "1.5 2.5", but the first line must give`,
		"0 4\n":                  `line 1: found "0 4"`,
		"99999 99999\n":          "split the batch",
		"2 2\n1\n2\n3\n":         "ends after 3 times, but 2 tasks on 2 machines need 4",
		"1 2\n1\n2\n3\n":         "line 4: more than the 2 times",
		"1 2\n1,5 2\n":           `line 2: "1,5" is no time`,
		"1 2\n-1 2\n":            `line 2: "-1" is no time`,
		"1 2\nnan 2\n":           `line 2: "nan" is no time`,
		"2 3\n1 2\n3 4\n5 6\n":   "line 2: 2 values, for 3 machines",
		"2 2\n1 2\ninf inf\n":    "no machine can run task 1",
		"2 1\n1e308\n1e308\n":    "larger unit",
		gzipped(classic)[:30]:    "unexpected EOF",
		"\x1f\x8b is not a gzip": "gzipped data is damaged",
	} {
		if _, err := etc.Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(classic, uint8(0))
	f.Add("2 2\n1e-320 0\n1e99 3\n", uint8(12))
	f.Fuzz(func(t *testing.T, text string, way uint8) {
		p, err := etc.Read(strings.NewReader(text))
		if err != nil {
			return
		}
		policies := len(mapping.Policies)
		s, err := mapping.Map(p, mapping.Options{Policy: mapping.Policies[int(way)%policies], Groups: int(way) / policies, Steps: 400})
		if err != nil || !(p.Makespan(s) < mapping.Forbidden) {
			t.Errorf("got %v, %v", s, err)
		}
	})
}
