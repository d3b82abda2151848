package state

import (
	"fmt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// HasSoftLimits reports whether any is set.
func (s *State) HasSoftLimits() bool { return len(s.meters.soft) > 0 }

// OverSoftLimit reports whether a running job counts towards a soft limit that
// is exceeded, or whether a waiting or suspended one would exceed one.
func (s *State) OverSoftLimit(job *pbs.Job) bool {
	over, _ := s.meters.overSoft(job)
	return over != nil
}

// WhySoftLimit names the limit that OverSoftLimit found, with the numbers. It
// is empty if there is none.
func (s *State) WhySoftLimit(job *pbs.Job) string {
	over, limit := s.meters.overSoft(job)
	if over == nil {
		return ""
	}
	e := excess{meter: *over, limit: limit, who: over.entity.Of(job.Spec)}
	show := func(n int64) string { return pbs.Amount(limit.Max.Kind, n).Text }
	text := fmt.Sprintf("%s of %s is %s for %s (%s running", limit.Attribute(), e.scope(), limit.Max.Text, e.holder(), show(s.meters.sums[over.gauge][e.who]))
	if job.State == pbs.Running {
		return text + ")"
	}
	return text + ", " + show(over.amount(job)) + " asked for)"
}

func (m *meters) overSoft(job *pbs.Job) (*meter, pbs.Limit) {
	soft := m.soft[m.queueOf(job.Queue)]
	for at := range soft {
		meter := &soft[at]
		who, amount := meter.entity.Of(job.Spec), meter.amount(job)
		limit, found := meter.limitOn(who)
		if !found || amount <= 0 {
			continue
		}
		if job.State == pbs.Running {
			amount = 0
		}
		if amount > limit.Max.N-m.sums[meter.gauge][who] {
			return meter, limit
		}
	}
	return nil, pbs.Limit{}
}
