package fuzzy_test

import (
	"math"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
)

func TestARuleIsPrintedInOneForm(t *testing.T) {
	for text, want := range map[string]string{
		"if short and narrow and long-waiting then urgent": "if short and narrow and long-waiting then urgent",
		" IF fresh  and\tWide THEN favored ":               "if wide and fresh then favoured",
		"if high-walltime and long then unhurried":         "if long and high-walltime then unhurried",
	} {
		if rule, err := fuzzy.Parse(text); err != nil || rule.String() != want {
			t.Errorf("%q is read as %q, %v; want %q", text, rule, err, want)
		}
	}
}

func TestEveryRuleIsReadAsItIsPrinted(t *testing.T) {
	for terms := 1; terms < 1<<(2*fuzzy.Qualities); terms++ {
		for verdict := range fuzzy.Unhurried + 1 {
			rule := fuzzy.Rule{Then: verdict}
			for quality := range rule.If {
				rule.If[quality] = fuzzy.Term(terms >> (2 * quality) & 3)
			}
			if again, err := fuzzy.Parse(rule.String()); err != nil || again != rule {
				t.Fatalf("%q is read as %q, %v", rule, again, err)
			}
		}
	}
}

func TestErrorsNameTheWordAndTheChoices(t *testing.T) {
	const form = "write if TERM [and TERM]... then VERDICT"
	for text, want := range map[string]string{
		"":                              form,
		"if then urgent":                form,
		"short then urgent":             form,
		"if short":                      form,
		"if short then":                 form,
		"if short and then urgent":      form,
		"if tiny then urgent":           `"tiny" is no term: write one of short, medium-length, long, narrow,`,
		"if short then first":           `"first" is no verdict: write one of urgent, favoured, deferred, unhurried`,
		"if short or wide then urgent":  `"or" stands where "and" belongs`,
		"if short and long then urgent": `"long" follows "short": a rule takes only one of short, medium-length, long`,
		"if short then urgent if long then deferred": "put a comma between rules",
	} {
		if _, err := fuzzy.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestFactors(t *testing.T) {
	// In minutes, with the default quanta.
	cluster := fuzzy.Scale{Quanta: 48, CPUs: 256}
	for _, test := range []struct {
		rules string
		job   fuzzy.Job
		want  float64
	}{
		{"if short then urgent", fuzzy.Job{}, 1.0 / 64},
		{"if short then urgent", fuzzy.Job{Length: 3}, 1.0 / 64},
		{"if short then urgent", fuzzy.Job{Length: 12}, 1.0 / 8},
		{"if short then urgent", fuzzy.Job{Length: 48}, 1},
		{"if short then urgent", fuzzy.Job{Length: 1e6}, 1},
		{"if medium-length then favoured", fuzzy.Job{Length: 48}, 1.0 / 8},
		{"if medium-length then unhurried", fuzzy.Job{Length: 192}, 8},
		{"if long then deferred", fuzzy.Job{Length: 1e6}, 8},
		{"if narrow then deferred", fuzzy.Job{CPUs: 0}, 8},
		{"if narrow then unhurried", fuzzy.Job{CPUs: 4}, 8},
		{"if medium-width then deferred", fuzzy.Job{CPUs: 16}, 8},
		{"if wide then deferred", fuzzy.Job{CPUs: 16}, 1},
		{"if wide then deferred", fuzzy.Job{CPUs: 1000}, 8},
		{"if high-walltime then deferred", fuzzy.Job{Walltime: 0}, 8},
		{"if low-walltime then deferred", fuzzy.Job{Walltime: 3}, 8},
		{"if fresh then deferred", fuzzy.Job{Waited: -1}, 8},
		{"if long-waiting then urgent", fuzzy.Job{Waited: 768}, 1.0 / 64},
		{"if short and narrow then urgent", fuzzy.Job{Length: 12, CPUs: 1}, 1.0 / 8},
		{"if short and wide then urgent", fuzzy.Job{Length: 3, CPUs: 1}, 1},
		{"if short then urgent,if narrow then deferred", fuzzy.Job{Length: 3, CPUs: 1}, 1.0 / 8},
	} {
		rules, err := fuzzy.ParseAll(strings.Split(test.rules, ","))
		if got := rules.Factor(cluster.Grade(test.job)); err != nil || !(math.Abs(got/test.want-1) < 1e-9) {
			t.Errorf("%q gives %+v a factor of %v, %v; want %v", test.rules, test.job, got, err, test.want)
		}
	}
}

func TestWidthHasAGradeOnTheSmallestClusters(t *testing.T) {
	for _, cpus := range []float64{0, 1} {
		cluster := fuzzy.Scale{Quanta: 1, CPUs: cpus}
		if one, two := cluster.Grade(fuzzy.Job{CPUs: 1}), cluster.Grade(fuzzy.Job{CPUs: 2}); one[fuzzy.Width] != -1 || two[fuzzy.Width] != 1 {
			t.Errorf("among %v CPUs, one has the grades %v and two %v", cpus, one, two)
		}
	}
}
