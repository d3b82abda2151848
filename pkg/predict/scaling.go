package predict

import (
	"cmp"
	"math"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Only planners read a Scaling, never the state machine, so it may use floats.

// usualExponent is the speed-up of an application of which nothing is known:
// twice the CPUs make it 1.74 times as fast.
const usualExponent = 0.8

// Width is an application's time on ordinary nodes with so many CPUs.
type Width struct {
	CPUs int64
	Time pbs.Duration
}

// Scaling is the widths at which an application has been timed, the narrowest first.
type Scaling []Width

// ScalingOf takes the mean of the two newest timings at each width.
func (h *History) ScalingOf(key Key, speedOf SpeedOf) (scaling Scaling) {
	if h == nil {
		return nil
	}
	times := map[int64]*newestTwo{}
	for _, timing := range h.Timings {
		if timing.Application != key.Application {
			continue
		}
		if times[timing.CPUs] == nil {
			times[timing.CPUs], scaling = &newestTwo{}, append(scaling, Width{CPUs: timing.CPUs})
		}
		times[timing.CPUs].add(speedOf.work(timing.Node, timing.Time))
	}
	for i := range scaling {
		two := times[scaling[i].CPUs]
		scaling[i].Time = max(two.sum/two.count, 1)
	}
	slices.SortFunc(scaling, func(a, b Width) int { return cmp.Compare(a.CPUs, b.CPUs) })
	return scaling
}

// At is the time at a width, and whether it was measured there. Between two
// widths it follows the power law through both. Beyond the last it follows that
// through the nearest two, but never better than in proportion, nor worse for
// more CPUs. The Scaling must not be empty.
func (s Scaling) At(cpus int64) (time pbs.Duration, measured bool) {
	at, measured := slices.BinarySearchFunc(s, cpus, func(w Width, cpus int64) int { return cmp.Compare(w.CPUs, cpus) })
	switch {
	case measured:
		return s[at].Time, true
	case len(s) == 1:
		return s[0].scaled(cpus, usualExponent), false
	case at == 0:
		return s[0].scaled(cpus, min(max(exponent(s[0], s[1]), 0), 1)), false
	case at == len(s):
		return s[at-1].scaled(cpus, min(max(exponent(s[at-2], s[at-1]), 0), 1)), false
	}
	return s[at-1].scaled(cpus, exponent(s[at-1], s[at])), false
}

// busy counts a job without CPUs as having half of one.
func busy(cpus int64) float64 { return max(float64(cpus), 0.5) }

func exponent(narrow, wide Width) float64 {
	return math.Log(float64(narrow.Time)/float64(wide.Time)) / math.Log(busy(wide.CPUs)/busy(narrow.CPUs))
}

func (w Width) scaled(cpus int64, exponent float64) pbs.Duration {
	time := float64(w.Time) * math.Pow(busy(w.CPUs)/busy(cpus), exponent)
	return pbs.Duration(math.Round(min(max(time, 1), float64(pbs.OpenEnded))))
}
