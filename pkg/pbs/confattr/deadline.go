package confattr

import "github.com/peerbatch/peerbatch/pkg/pbs"

func deadlineAttributes() []attribute[pbs.Sched] {
	type sched = pbs.Sched
	// Settings that are zero show their defaults, and += starts from those.
	filled := func(plain field[sched]) field[sched] {
		return field[sched]{
			read: func(s *sched) []pbs.Attribute { return plain.read(&sched{Deadlines: s.Deadlines.Effective()}) },
			write: func(e *edit, s *sched, setting pbs.Setting) error {
				s.Deadlines = s.Deadlines.Effective()
				return plain.write(e, s, setting)
			},
		}
	}
	percent := func(at func(*sched) *int) field[sched] { return filled(amount(at, pbs.KindLong, 0, 1, 100)) }
	allowed := field[sched]{
		read: func(s *sched) []pbs.Attribute { return one(pbs.Bool(!s.Deadlines.Off)) },
		write: func(_ *edit, s *sched, setting pbs.Setting) error {
			on, err := truthOf(setting)
			s.Deadlines.Off = on != nil && !*on
			return err
		},
	}
	notLinear := func(s *sched) bool { return s.Deadlines.Predictor != pbs.Linear }
	return []attribute[sched]{
		{"deadlines", manager, allowed},
		{"deadline_share", manager, percent(func(s *sched) *int { return &s.Deadlines.Share })},
		{"deadline_predictor", manager, filled(choice(func(s *sched) *pbs.Predictor { return &s.Deadlines.Predictor }, pbs.ByHistory, pbs.Linear))},
		{"deadline_linear_base", manager, span(func(s *sched) *pbs.Duration { return &s.Deadlines.Base }, 0).
			unless(func(s *sched) bool { return notLinear(s) && s.Deadlines.Base == 0 })},
		{"deadline_linear_percent", manager, percent(func(s *sched) *int { return &s.Deadlines.Percent }).
			unless(func(s *sched) bool { return notLinear(s) && s.Deadlines.Effective().Percent == 100 })},
	}
}
