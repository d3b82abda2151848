// Package fairshare keeps each entity's decayed usage, and compares it with
// the share that a tree entitles it to.
//
// It is part of the state machine. What is stored is worked out in integers,
// so that every server has the same figures.
package fairshare

import (
	"math/bits"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Tally is usage as a function of time, so it changes only when a job starts
// or stops. By default its unit is a CPU.
type Tally struct {
	// Used is in millionths of a unit for a second, at the time AsOf.
	Used int64    `json:"used,omitzero"`
	AsOf pbs.Time `json:"as_of"`
	// Rate is the thousandths of units that running jobs hold.
	Rate int64 `json:"rate,omitzero"`
}

const (
	// UnitSecond is the Used of one unit for one second.
	UnitSecond = unitRate * int64(pbs.Second)
	unitRate   = 1000
	// MaxUsed is where usage saturates. The sum of two stays within int64.
	MaxUsed = 1<<62 - 1
	// maxJobRate leaves room for the rates of millions of jobs.
	maxJobRate = 1 << 40
)

func bounded(used int64) int64 { return min(max(used, 0), MaxUsed) }

// times multiplies two amounts that are not negative, up to MaxUsed.
func times(a, b int64) int64 {
	high, low := bits.Mul64(uint64(a), uint64(b))
	if high != 0 || low > MaxUsed {
		return MaxUsed
	}
	return int64(low)
}

// fraction is a number from 0 to 1 with 62 binary places.
type fraction uint64

const whole fraction = 1 << 62

func fractionOf(millionths int64) fraction {
	high, low := bits.Mul64(uint64(millionths), uint64(whole))
	quotient, _ := bits.Div64(high, low, pbs.WholeFactor)
	return fraction(quotient)
}

func (f fraction) of(n int64) int64 {
	high, low := bits.Mul64(uint64(f), uint64(n))
	return int64(high<<2 | low>>62)
}

// decay multiplies all usage by factor at each multiple of period. As it strikes
// everyone at once, no ratio jumps.
type decay struct {
	period pbs.Duration
	factor fraction
}

// usedAt is the usage at a time. A clock that was set back takes nothing away.
func (d decay) usedAt(t Tally, now pbs.Time) int64 {
	gain := func(span pbs.Duration) int64 { return times(t.Rate, int64(span)) }
	span, toFirst := now.Since(t.AsOf), d.period-pbs.Duration(t.AsOf)%d.period
	if span < toFirst {
		return bounded(t.Used + gain(span))
	}
	used := d.factor.of(bounded(t.Used + gain(toFirst)))
	span -= toFirst
	// A run of whole periods turns u into kept*u + added. Doubling such runs
	// crosses any number of periods in a few steps.
	kept, added := d.factor, d.factor.of(gain(d.period))
	for periods := span / d.period; periods > 0; periods /= 2 {
		if periods%2 == 1 {
			used = bounded(kept.of(used) + added)
		}
		kept, added = fraction(kept.of(int64(kept))), bounded(kept.of(added)+added)
	}
	return bounded(used + gain(span%d.period))
}

func (d decay) advance(t Tally, now pbs.Time) Tally {
	return Tally{Used: d.usedAt(t, now), AsOf: max(t.AsOf, now), Rate: t.Rate}
}

// rateOf is what a job adds to the Rate of its entity.
func rateOf(job *pbs.Job, weights []pbs.UsageWeight) (rate int64) {
	if job == nil || job.State != pbs.Running {
		return 0
	}
	for _, weight := range weights {
		// Products alone are exactly rounded everywhere; only sums get fused.
		part := float64(float64(held(job, weight.Resource)) * float64(weight.Factor*unitRate))
		rate += int64(min(max(part, 0), maxJobRate) + 0.5)
	}
	return rate
}

// held is how much of a resource a running job has not given back.
func held(job *pbs.Job, resource string) int64 {
	if resource == "" {
		return 1
	}
	amount := job.Spec.Request.List.N(resource)
	if slices.ContainsFunc(job.Run.Slots, func(slot pbs.Slot) bool { return slot.Released }) {
		for number, chunk := range job.Spec.Request.EachChunk() {
			if job.Run.Slots[number].Released {
				amount -= chunk.N(resource)
			}
		}
	}
	return amount
}
