package confattr

import (
	"fmt"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// ScoringRules is the scheduler's attribute that holds the fuzzy rules.
const ScoringRules = "rules"

// RulesIdle is the note for rules under a policy that is defined by its order.
const RulesIdle = "the rules are kept, but apply only under policy mlfq"

func scoringAttributes() []attribute[pbs.Sched] {
	rules := field[pbs.Sched]{read: func(s *pbs.Sched) []pbs.Attribute { return one(listValue(s.Rules.Texts())) }, write: writeScoring}
	return []attribute[pbs.Sched]{{ScoringRules, manager, rules.unless(func(s *pbs.Sched) bool { return len(s.Rules) == 0 })}}
}

func writeScoring(e *edit, sched *pbs.Sched, setting pbs.Setting) error {
	given, err := fuzzy.ParseAll(pbs.SplitList(setting.Value))
	if err != nil {
		return err
	}
	// In their printed form, two wordings of one rule are the same entry.
	texts := e.editList(sched.Rules.Texts(), setting, given.Texts())
	if len(texts) > fuzzy.MostRules {
		return fmt.Errorf("that makes %d rules: keep at most %d", len(texts), fuzzy.MostRules)
	}
	sched.Rules, err = fuzzy.ParseAll(texts)
	return err
}

// noteIdleRules speaks once for a directive that has changed the rules or the policy.
func (e *edit) noteIdleRules(before *pbs.Sched) {
	now := &e.config.Sched
	if len(now.Rules) > 0 && now.Policy != pbs.MLFQ && (now.Policy != before.Policy || !slices.Equal(now.Rules, before.Rules)) {
		e.notes = append(e.notes, RulesIdle)
	}
}
