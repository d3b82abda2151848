package fairshare

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestDecayInOneLeapEqualsDecayPeriodByPeriod(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		millionths := 1 + random.Int64N(pbs.WholeFactor-1)
		d := decay{pbs.Duration(1000 + random.IntN(5000)), fractionOf(millionths)}
		start := Tally{Used: random.Int64N(1e12), Rate: random.Int64N(1e6), AsOf: pbs.Time(random.IntN(1e6))}
		end, want := start.AsOf+pbs.Time(random.IntN(3e5)), float64(start.Used)
		for at := start.AsOf; at < end; {
			next := min(end, (at/pbs.Time(d.period)+1)*pbs.Time(d.period))
			if want, at = want+float64(start.Rate)*float64(next-at), next; at%pbs.Time(d.period) == 0 {
				want *= float64(millionths) / pbs.WholeFactor
			}
		}
		if got := d.usedAt(start, end); math.Abs(float64(got)-want) > 1000 {
			t.Fatalf("%+v under %+v at %d: %d, want %.0f", start, d, end, got, want)
		}
	}
	huge := decay{pbs.Day, fractionOf(pbs.WholeFactor - 1)}
	if got := huge.usedAt(Tally{Used: MaxUsed, Rate: 1 << 60}, 1<<45); got != MaxUsed {
		t.Errorf("usage does not saturate: %d", got)
	}
}

const departments = `physics 10 root 75
chemistry 20 root 25
ann 11 physics 1
ben 12 physics 3
cat 21 chemistry 1
guest 30 root 0`

func ledgerOf(t testing.TB, file string, usage map[string]int64) *Ledger {
	tree, err := ParseFile(file)
	if err != nil {
		t.Fatal(err)
	}
	l := new(Ledger)
	l.Configure(pbs.FairShare{Tree: tree})
	for name, seconds := range usage {
		if _, err := l.Apply(nil, &Edit{Set: &Usage{name, seconds}}, 0); err != nil {
			t.Fatal(err)
		}
	}
	return l
}

func TestOveruse(t *testing.T) {
	type usage = map[string]int64
	for _, test := range []struct {
		tree  string
		usage usage
		want  string
	}{
		{"", nil, "ann 0.00"},
		{"", usage{"ann": 5}, "ann 1.00 ben 0.00"},
		{"", usage{"ann": 90, "ben": 10}, "ann 1.80 ben 0.20 cat 0.00"},
		{departments, usage{"ann": 75, "ben": 225, "cat": 100}, "ann 1.00 ben 1.00 cat 1.00"},
		{departments, usage{"ann": 75, "cat": 25}, "ann 1.00 ben 0.00 cat 1.00"},
		{departments, usage{"ann": 45, "ben": 45, "cat": 10}, "ann 2.40 ben 0.80 cat 0.40"},
		{departments, usage{"ann": 25, "ben": 25, "cat": 50}, "ann 0.83 ben 0.44 cat 2.00"},
		{departments, usage{"ann": 50, "dan": 40, "eve": 10}, "guest 1000.00 dan 1400.00 eve 1100.00 fay 1000.00"},
	} {
		l := ledgerOf(t, test.tree, test.usage)
		var got []string
		for pair := range slices.Chunk(strings.Fields(test.want), 2) {
			got = append(got, fmt.Sprintf("%s %.2f", pair[0], l.Overuse(pair[0], 0)))
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%v: %v, want %s", test.usage, got, test.want)
		}
	}
	got := ledgerOf(t, "", usage{"ann": 90, "ben": 10}).Explain("ann", 0)
	if want := "user ann has 90% of recent usage (90 of 100, in ncpus*walltime) and is entitled to 50%: 1.80 times its share"; got != want {
		t.Errorf("%q, want %q", got, want)
	}
}

// ben's trace of usage must not halve what his group gets through ann.
func TestServingTheLowestOveruseGivesEachGroupItsShare(t *testing.T) {
	l, served := ledgerOf(t, departments, map[string]int64{"ben": 1}), map[string]int64{}
	for range 1000 {
		next := "ann"
		if l.Overuse("cat", 0) < l.Overuse("ann", 0) {
			next = "cat"
		}
		served[next]++
		l.Put(Account{Holder: Holder{pbs.ShareByUser, next}, Tally: Tally{Used: served[next] * UnitSecond}})
	}
	if served["ann"] < 745 || served["ann"] > 755 {
		t.Errorf("served %v, want 750 to 250", served)
	}
}

func TestFaultsOfAFileNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"a 1 root":                      "line 1: \"a 1 root\" is not four words",
		"# head\r\n\r\na root 1 5":      "line 3: the ID of \"a\" is \"root\"",
		"a 1 root 2.5":                  "line 1: the shares of \"a\" are \"2.5\"",
		"a 1 root -1":                   "line 1: the shares",
		"a 1 root 1\nb 2 c 1":           "line 2: the parent of b is c, which is not listed",
		"a 1 root 1\na 2 root 1":        "line 2: a is listed twice",
		"x 5 root 1\na 1 b 1\nb 2 a 1":  "line 2: the parents of a do not lead to root",
		"unknown 1 root 1":              "unknown_shares",
		"a\x1b[2J 1 root 1":             "is no name",
		"b 2 a 1 # late\n\ta\t1 root 3": "[{a 1 root 3} {b 2 a 1}] <nil>",
		"root 1 root 1\nb 2 root 1":     "[{root 1 root 1} {b 2 root 1}] <nil>",
	} {
		if got := fmt.Sprint(ParseFile(text)); !strings.Contains(got, want) {
			t.Errorf("%q: %s, want %s", text, got, want)
		}
	}
}

func TestFormulas(t *testing.T) {
	list := pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(4)).With(pbs.ResGPUs, pbs.Long(2)).With(pbs.ResMem, pbs.InKB(8<<30))
	job := &pbs.Job{State: pbs.Running, Run: &pbs.Run{}, Spec: &pbs.Spec{Request: &pbs.Request{List: list}}}
	for text, want := range map[string]string{
		"cput": "4000", "walltime": "1000", "walltime * ncpus": "4000", "(ncpus+16*ngpus+mem/4gb)*walltime": "38000",
		"cput + 0.5*walltime*mem/1048576": "8000",
		"ncpus":                           "times walltime", "ncpus*ngpus*walltime": "times walltime", "(ncpus*walltime": "times walltime",
		"walltime/ncpus": "times walltime", "cput-walltime": "times walltime", "cput+": "times walltime", "cput cput": "times walltime",
		"gpus*walltime": "is no resource", "mem*walltime": "write mem/1gb", "cput/0": "would weigh +Inf", "cput*0/0": "would weigh NaN",
	} {
		weights, err := ParseFormula(text, pbs.NewConfig("head"))
		if got := fmt.Sprint(rateOf(job, weights)); err == nil && got != want || err != nil && !strings.Contains(err.Error(), " "+want) {
			t.Errorf("%s: %s and %v, want %s", text, got, err, want)
		}
	}
}

func BenchmarkOveruseOfAThousandUsers(b *testing.B) {
	var file strings.Builder
	var names []string
	usage := map[string]int64{}
	for number := range 1000 {
		if number < 50 {
			fmt.Fprintf(&file, "g%d %[1]d root 10\n", number)
		}
		names = append(names, fmt.Sprint("u", number))
		usage[names[number]] = int64(1 + number)
		fmt.Fprintf(&file, "u%d %[1]d g%d 10\n", number, number%50)
	}
	l := ledgerOf(b, file.String(), usage)
	for b.Loop() {
		for _, name := range names {
			l.Overuse(name, pbs.Time(3*pbs.Day))
		}
	}
}
