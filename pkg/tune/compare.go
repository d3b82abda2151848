package tune

import (
	"fmt"
	"math"
)

// What a gain must be, and what it may cost, as parts of the figures before.
const (
	leastGain            = 0.02
	meanWaitTolerance    = 0.05
	longestWaitTolerance = 0.10
)

// Figures are means over several draws of one part of a log. Waits are in seconds.
type Figures struct{ Jobs, Slowdown, MeanWait, LongestWait float64 }

func figuresOf(draws []sample) (f Figures) {
	for _, draw := range draws {
		f = Figures{f.Jobs + float64(draw.Jobs), f.Slowdown + draw.MeanBoundedSlowdown, f.MeanWait + draw.MeanWait, f.LongestWait + draw.MaxWait}
	}
	n := float64(len(draws))
	return Figures{f.Jobs / n, f.Slowdown / n, f.MeanWait / n, f.LongestWait / n}
}

// deviation is the standard deviation of at least two values.
func deviation(values []float64) float64 {
	var sum, squares float64
	for _, value := range values {
		sum += value
	}
	for _, value := range values {
		off := value - sum/float64(len(values))
		squares += off * off
	}
	return math.Sqrt(squares / float64(len(values)-1))
}

// growth takes a wait below a second for a second, which is all that a log resolves.
func growth(before, after float64) float64 { return max(after, 1)/max(before, 1) - 1 }

// Comparison is the same jobs under the present settings and under new rules.
type Comparison struct {
	Before, After Figures
	// Both noises are two standard deviations, on the scale of Gain. DrawNoise is
	// that of the slowdown from draw to draw, on the noisier side. Draws differ
	// only near the jobs left out, so a lucky week would show in all of them:
	// PeriodNoise is that of the gain, going by how it varies from period to period.
	DrawNoise, PeriodNoise float64
}

// compare takes the same draws on both sides.
func compare(before, after []sample) Comparison {
	c := Comparison{Before: figuresOf(before), After: figuresOf(after)}
	var old, learnt []float64
	gains := make([]float64, periods)
	for draw := range before {
		old, learnt = append(old, before[draw].MeanBoundedSlowdown), append(learnt, after[draw].MeanBoundedSlowdown)
		for period := range gains {
			gains[period] += (before[draw].byPeriod[period] - after[draw].byPeriod[period]) / float64(len(before))
		}
	}
	c.DrawNoise = 2 * max(deviation(old), deviation(learnt)) / c.Before.Slowdown
	c.PeriodNoise = 2 * deviation(gains) * math.Sqrt(periods) / c.Before.Slowdown
	return c
}

// Gain is the part of the mean bounded slowdown that the rules take off.
func (c Comparison) Gain() float64 { return 1 - c.After.Slowdown/c.Before.Slowdown }

// Noise is what Gain must exceed.
func (c Comparison) Noise() float64 { return max(c.DrawNoise, c.PeriodNoise) }

// Objection says why the rules are no gain. It is empty if they are one.
func (c Comparison) Objection() string {
	gain := fmt.Sprintf("the slowdown falls by %.1f%%", 100*c.Gain())
	mean, longest := growth(c.Before.MeanWait, c.After.MeanWait), growth(c.Before.LongestWait, c.After.LongestWait)
	switch {
	case c.After.Jobs < c.Before.Jobs:
		return "some jobs never run"
	case c.Gain() <= 0:
		return "the slowdown does not fall"
	case c.Gain() <= c.Noise():
		return fmt.Sprintf("%s, which is within the noise of %.1f%%", gain, 100*c.Noise())
	case c.Gain() < leastGain:
		return fmt.Sprintf("%s, and less than %.0f%% is not worth a rule", gain, 100*leastGain)
	case mean > meanWaitTolerance:
		return fmt.Sprintf("%s, but the mean wait grows by %.1f%%, of which %.0f%% would be allowed", gain, 100*mean, 100*meanWaitTolerance)
	case longest > longestWaitTolerance:
		return fmt.Sprintf("%s, but the longest wait grows by %.1f%%, of which %.0f%% would be allowed", gain, 100*longest, 100*longestWaitTolerance)
	}
	return ""
}
