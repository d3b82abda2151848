package confattr

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// DefaultSched is the name of the one scheduler.
const DefaultSched = "default"

const maxQuanta = 15

func schedObject() object[pbs.Sched] {
	type sched = pbs.Sched
	ageing := span(func(s *sched) *pbs.Duration { return &s.Ageing }, pbs.DefaultSched().Ageing)
	express := amount(func(s *sched) *int { return &s.ExpressPriority }, pbs.KindLong, 0, 1, math.MaxInt32)
	express.read = func(s *sched) []pbs.Attribute {
		return one(pbs.Long(int64(cmp.Or(s.ExpressPriority, pbs.DefaultExpressPriority))))
	}
	trial := span(func(s *sched) *pbs.Duration { return &s.TrialRun }, 0)
	return object[sched]{
		kind: pbs.SchedObject,
		attributes: append([]attribute[sched]{
			{"policy", manager, choice(func(s *sched) *pbs.Policy { return &s.Policy }, pbs.MLFQ, pbs.MLFQStrict, pbs.EASY, pbs.FCFS)},
			{"quanta", manager, field[sched]{read: readQuanta, write: writeQuanta}},
			{"quantum_clock", manager, choice(func(s *sched) *pbs.QuantumClock { return &s.Clock }, pbs.WallClock, pbs.CPUClock)},
			{"ageing", manager, ageing},
			{"aging", manager, ageing.alias()},
			{"trial_run", manager, trial.unless(func(s *sched) bool { return s.TrialRun == 0 })},
			{"suspension", manager, field[sched]{read: readSuspension, write: writeSuspension}},
			{"fair_share", manager, field[sched]{read: readFair, write: writeFair}},
			{"preempt_queue_prio", manager, express},
			{"preempt_order", manager, field[sched]{read: readPreemptOrder, write: writePreemptOrder}},
		}, slices.Concat(fairShareAttributes(), placementAttributes(), deadlineAttributes(), scoringAttributes())...),
		readOnly: "pbs_version",
		dropped:  droppedFromSched(),
	}
}

// parseSpan reads a PBS duration, or one with a unit. Unlike a walltime it
// keeps milliseconds.
func parseSpan(text string) (pbs.Duration, error) {
	malformed := errors.New("write HH:MM:SS, or a number with ms, s, m, h or d, such as 250ms or 16m")
	if strings.Contains(text, ":") {
		span, err := pbs.ParseDuration(text)
		if err != nil || strings.Contains(text, ".") {
			return 0, malformed
		}
		return span, nil
	}
	text, scale := strings.ToLower(text), time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		text, scale = days+"h", 24
	} else if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	span, err := time.ParseDuration(text)
	if err != nil || span < 0 || span > 100*365*24*time.Hour/scale || span*scale%time.Millisecond != 0 {
		return 0, malformed
	}
	return pbs.DurationOf(span * scale), nil
}

func spanValue(span pbs.Duration) pbs.Value {
	value := pbs.Amount(pbs.KindDuration, int64(span))
	if span%pbs.Second != 0 {
		value.Text = strconv.FormatInt(int64(span), 10) + "ms"
	}
	return value
}

// span is a time that parseSpan reads.
func span(at func(*pbs.Sched) *pbs.Duration, initial pbs.Duration) field[pbs.Sched] {
	return field[pbs.Sched]{
		read: func(sched *pbs.Sched) []pbs.Attribute { return one(spanValue(*at(sched))) },
		write: func(_ *edit, sched *pbs.Sched, setting pbs.Setting) (err error) {
			switch setting.Op {
			case pbs.Unset:
				*at(sched) = initial
			case pbs.Assign:
				*at(sched), err = parseSpan(string(setting.Value))
			default:
				err = errors.New("use = and the time itself")
			}
			return err
		},
	}
}

// truthOf is nil for unset.
func truthOf(setting pbs.Setting) (*bool, error) {
	if setting.Op == pbs.Unset {
		return nil, nil
	}
	value, err := combine(pbs.KindBool, pbs.Value{}, setting)
	return new(value.N != 0), err
}

func readSuspension(sched *pbs.Sched) []pbs.Attribute { return one(pbs.Bool(!sched.NoSuspension)) }

func writeSuspension(_ *edit, sched *pbs.Sched, setting pbs.Setting) error {
	allowed, err := truthOf(setting)
	sched.NoSuspension = allowed != nil && !*allowed
	return err
}

func readFair(sched *pbs.Sched) []pbs.Attribute {
	if sched.Fair == nil {
		return nil
	}
	return one(pbs.Bool(*sched.Fair))
}

func writeFair(_ *edit, sched *pbs.Sched, setting pbs.Setting) (err error) {
	sched.Fair, err = truthOf(setting)
	return err
}

func readPreemptOrder(sched *pbs.Sched) []pbs.Attribute {
	return one(pbs.String(cmp.Or(sched.PreemptOrder, "S")))
}

// writePreemptOrder does not carry over what every OpenPBS dump has, so that no
// job is restarted unless a site has chosen that.
func writePreemptOrder(e *edit, sched *pbs.Sched, setting pbs.Setting) (err error) {
	switch {
	case setting.Op == pbs.Unset:
		sched.PreemptOrder = ""
	case setting.Op == pbs.Assign && strings.ContainsAny(string(setting.Value), "CcDd "):
		e.drop(setting.Name, "express jobs suspend others (S), or requeue them if you set SR or R; they neither checkpoint nor delete")
	default:
		sched.PreemptOrder, err = choose(setting, "S", "SR", "R", "RS")
	}
	return err
}

// backfillDepth does not carry over 0, which in PBS lets wide jobs starve.
func backfillDepth() field[pbs.Rules] {
	const deepest = 1000
	depth := amount(func(r *pbs.Rules) *int { return &r.BackfillDepth }, pbs.KindLong, 0, 1, deepest)
	write := depth.write
	depth.write = func(e *edit, rules *pbs.Rules, setting pbs.Setting) error {
		if setting.Op == pbs.Assign && setting.Value == "0" {
			e.drop(setting.Name, "the first job of each queue always has a protected start")
			return nil
		}
		return write(e, rules, setting)
	}
	return depth
}

func readQuanta(sched *pbs.Sched) []pbs.Attribute {
	var words []string
	for _, quantum := range sched.Quanta {
		words = append(words, spanValue(quantum).Text)
	}
	return one(listValue(words))
}

func writeQuanta(_ *edit, sched *pbs.Sched, setting pbs.Setting) error {
	if setting.Op == pbs.Unset {
		sched.Quanta = pbs.DefaultSched().Quanta
		return nil
	}
	var quanta []pbs.Duration
	if setting.Op != pbs.Assign {
		quanta = slices.Clone(sched.Quanta)
	}
	for _, word := range pbs.SplitList(setting.Value) {
		quantum, err := parseSpan(word)
		switch at := slices.Index(quanta, quantum); {
		case err != nil:
			return err
		case quantum == 0:
			return errors.New("a quantum must be at least 1ms")
		case setting.Op != pbs.Subtract && len(quanta) == maxQuanta:
			return fmt.Errorf("give at most %d quanta", maxQuanta)
		case setting.Op != pbs.Subtract:
			quanta = append(quanta, quantum)
		case at < 0:
			return fmt.Errorf("no level has the quantum %s", word)
		default:
			quanta = slices.Delete(quanta, at, at+1)
		}
	}
	if len(quanta) == 0 {
		return errors.New("keep at least one quantum, or unset quanta for the default")
	}
	sched.Quanta = quanta
	return nil
}

func (e *edit) applyToSched(directive *pbs.Directive) error {
	switch {
	case directive.Name != "" && directive.Name != DefaultSched:
		return pbs.ErrInvalidRequest.Because("there is no sched %.100q: one scheduler, named %s, serves the whole cluster", directive.Name, DefaultSched)
	case directive.Verb == pbs.Delete:
		return pbs.ErrInvalidRequest.Because("the scheduler cannot be deleted: to pause it, set server scheduling = False")
	}
	defer e.noteIdleRules(new(e.config.Sched))
	return schedObject().apply(e, &e.config.Sched, directive.Settings)
}
