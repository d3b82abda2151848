package fuzzy

import "math"

// Job is what the rules see of a waiting job. Times are in the unit of Scale.Quanta.
type Job struct {
	Length, CPUs, Waited float64
	// Walltime is 0 for none, which counts as the highest.
	Walltime float64
}

// Scale fits the terms to a cluster.
type Scale struct {
	// Quanta is the sum of the quanta, which is the Middle of every time.
	Quanta float64
	// CPUs is the whole cluster's, which is the High of Width.
	CPUs float64
}

// timeDoublings is how far Low and High times are from the Middle: 16 times.
const timeDoublings = 4

// verdictDoublings is what a rule that fits fully does to a weight: 64 or 8 times, either way.
var verdictDoublings = [...]float64{Urgent: -6, Favoured: -3, Deferred: 3, Unhurried: 6}

// Grades places a job in each quality, on a logarithmic scale: -1 is fully Low,
// 0 fully Middle and 1 fully High.
type Grades [Qualities]float64

// Grade places a job.
func (s Scale) Grade(job Job) Grades {
	ofTime := func(time float64) float64 { return math.Log2(max(time, 0)/s.Quanta) / timeDoublings }
	grades := Grades{Length: ofTime(job.Length), Width: -1, Walltime: 1, Wait: ofTime(job.Waited)}
	if job.CPUs > 1 {
		grades[Width] = 2*math.Log2(job.CPUs)/math.Log2(max(s.CPUs, job.CPUs)) - 1
	}
	if job.Walltime > 0 {
		grades[Walltime] = ofTime(job.Walltime)
	}
	for quality, grade := range grades {
		grades[quality] = min(max(grade, -1), 1)
	}
	return grades
}

// Fit is how well a job meets the rule, from 0 to 1: as well as its worst term.
func (r Rule) Fit(job Grades) float64 {
	fit := 1.0
	for quality, term := range r.If {
		if term != Any {
			fit = min(fit, 1-math.Abs(job[quality]-float64(term-Middle)))
		}
	}
	return max(fit, 0)
}

// Factor multiplies the weight of a job, of which the lightest goes first. Each
// rule has its say whatever the others do, so each can be read by itself.
func (rs Rules) Factor(job Grades) float64 {
	var doublings float64
	for _, rule := range rs {
		doublings += rule.Fit(job) * verdictDoublings[rule.Then]
	}
	return math.Exp2(doublings)
}
