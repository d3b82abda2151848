package request_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

func expanded(list string) (shapes []string, flexible bool, err error) {
	var asked []pbs.Ask
	for word := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(word, "=")
		asked = append(asked, pbs.Ask{Name: name, Value: value})
	}
	wishes, err := request.Expand(asked)
	for _, wish := range wishes {
		var values []string
		for _, ask := range wish {
			values = append(values, ask.Value)
		}
		shapes = append(shapes, strings.Join(values, ","))
	}
	return shapes, request.IsFlexible(asked), err
}

func TestShapesAreExpanded(t *testing.T) {
	for list, want := range map[string]string{
		"select=2-4:ncpus=8":                  "2:ncpus=8 3:ncpus=8 4:ncpus=8",
		"select=1:ncpus=2-3:mpiprocs=2-3":     "1:ncpus=2:mpiprocs=2 1:ncpus=3:mpiprocs=3",
		"select=1:mem=1gb+1-2:ncpus=4":        "1:mem=1gb+1:ncpus=4 1:mem=1gb+2:ncpus=4",
		"select=8|2,walltime=1:00|3:00":       "8,1:00 2,3:00",
		"SELECT=8 || 1-2,walltime=1:00||3:00": "8,1:00 1,3:00 2,3:00",
		"select=8|2,walltime=1:00":            "8,1:00 2,1:00",
		"nodes=1-2:ppn=4":                     "1:ppn=4 2:ppn=4",
		"nodes=n1-2:ppn=1-2":                  "n1-2:ppn=1 n1-2:ppn=2",
		"ncpus=1-64":                          "1 2 4 8 16 32 64",
		"ncpus=1-10":                          "1 2 3 4 6 8 10",
		"procs=16-32":                         "16 20 24 28 32",
		"ncpus=3-3":                           "3",
	} {
		if shapes, flexible, err := expanded(list); strings.Join(shapes, " ") != want || !flexible || err != nil {
			t.Errorf("%s gives %q, flexible %v, error %v; want %s", list, shapes, flexible, err, want)
		}
	}
}

func TestDashesAndBarsElsewhereAreText(t *testing.T) {
	for _, list := range []string{"select=1:host=10-12", `select=1:arch="a|b"`, "nodes=1:amd|intel", "software=1-2|3", "nice=-5", "select=-1", "ncpus=2-"} {
		if _, flexible, _ := expanded(list); flexible {
			t.Errorf("%s is taken for flexible", list)
		}
	}
}

func TestBadShapesAreRefused(t *testing.T) {
	for list, want := range map[string]string{
		"select=4-2":                       "4-2 is no range",
		"ncpus=0-2":                        "0-2 is no range",
		"select=1-99999999999999999999999": "is no range",
		"select=1-2:ncpus=2-4":             "1-2 and 2-4 are two ranges",
		"select=1|":                        "empty alternative",
		"select=1|2|3,walltime=1:00|2:00":  "2 walltimes for 3 select",
		"ncpus=1-2,walltime=1:00|2:00":     "2 walltimes for 1 select",
		"select=1-8|1-8:ncpus=2|9":         "more than 16 shapes",
		"procs=1-1000000":                  "more than 16 shapes",
	} {
		if _, _, err := expanded(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", list, err, want)
		}
	}
}

func TestARangeKeepsItsEndsAndPowersOfTwo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		low := 1 + random.IntN(1<<random.IntN(12))
		high := low + random.IntN(1<<random.IntN(12))
		shapes, _, err := expanded(fmt.Sprintf("ncpus=%d-%d", low, high))
		var widths []int
		for _, shape := range shapes {
			width, _ := strconv.Atoi(shape)
			widths = append(widths, width)
		}
		good := err == nil && widths[0] == low && widths[len(widths)-1] == high && slices.IsSorted(widths) && len(slices.Compact(slices.Clone(widths))) == len(widths)
		for power := 1; power <= high; power *= 2 {
			good = good && (power < low || slices.Contains(widths, power))
		}
		if !good || high-low < 8 && len(widths) != high-low+1 {
			t.Fatalf("%d-%d gives %v, %v", low, high, widths, err)
		}
	}
}
