package confattr

import (
	"fmt"
	"strings"
	"testing"
)

func TestScoringRules(t *testing.T) {
	const one, other = "if short and narrow then urgent", "if wide then deferred"
	const both = "s sc rules='" + one + ", " + other + "';"
	var many []string
	for _, term := range []string{"short", "long", "narrow", "wide"} {
		for _, verdict := range []string{"urgent", "favoured", "deferred", "unhurried"} {
			many = append(many, fmt.Sprintf("if %s then %s", term, verdict))
		}
	}
	full := strings.Join(many, ",")
	for _, test := range []struct{ directives, rules, says string }{
		{both, one + "," + other, ""},
		{both + "s sc rules='" + other + "'", other, ""},
		{both + "s sc rules+='IF narrow and short then urgent'", one + "," + other, ""},
		{both + "s sc rules-='if narrow and short then urgent'", other, ""},
		{both + "s sc rules-='if long then urgent'", one + "," + other, "rules has no entry if long then urgent to remove"},
		{both + "u sc rules", "", ""},
		{both + "s sc rules='if long then urgent, if tiny then urgent'", one + "," + other, `"tiny" is no term`},
		{both + "s sc policy=easy", one + "," + other, RulesIdle},
		{"s sc policy=mlfq-strict; s sc rules='" + one + "'", one, RulesIdle},
		{"s sc policy=easy; s sc rules='" + one + "', policy=mlfq", one, ""},
		{"s sc rules='" + full + "'; s sc rules+='" + one + "'", full, "that makes 17 rules: keep at most 16"},
	} {
		s, said, err := run(t, test.directives)
		if err != nil {
			said = err.Error()
		}
		if got := s.Config.Sched.Rules.String(); got != test.rules || !strings.Contains(said, test.says) || test.says == "" && said != "" {
			t.Errorf("%s leaves %q and says %q; want %q and %q", test.directives, got, said, test.rules, test.says)
		}
	}
}
