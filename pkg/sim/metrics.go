package sim

import (
	"iter"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// slowdownBound keeps very short jobs from ruling the mean slowdown.
const slowdownBound = 10 * pbs.Second

// Service is how one job was served.
type Service struct {
	Job *Job
	// Wait is all the time between arrival and end that was not Ran.
	Wait, Ran pbs.Duration
	CPUs      int64
}

// BoundedSlowdown is how many times longer the job took than it had to.
func (s Service) BoundedSlowdown() float64 {
	return max(1, float64(s.Wait+s.Ran)/float64(max(s.Ran, slowdownBound)))
}

// Served yields the jobs that ran to their end.
func (r *Result) Served() iter.Seq[Service] {
	return func(yield func(Service) bool) {
		for i, outcome := range r.Outcomes {
			job := &r.Workload.Jobs[i]
			if outcome.Ended != 0 && !yield(Service{job, outcome.Ended.Since(job.Arrival) - outcome.Ran, outcome.Ran, outcome.CPUs}) {
				return
			}
		}
	}
}

// Recorded yields the same jobs as Served, with the waits that the log gives,
// where it gives any.
func (r *Result) Recorded() iter.Seq[Service] {
	return func(yield func(Service) bool) {
		for service := range r.Served() {
			if service.Wait = service.Job.Waited; service.Wait >= 0 && !yield(service) {
				return
			}
		}
	}
}

// Waits sums up how jobs were served. Times are in seconds, and percentiles by nearest rank.
type Waits struct {
	Jobs                int     `json:"jobs"`
	MeanWait            float64 `json:"mean_wait"`
	MeanBoundedSlowdown float64 `json:"mean_bounded_slowdown"`
	MedianWait          float64 `json:"median_wait"`
	P99Wait             float64 `json:"p99_wait"`
	MaxWait             float64 `json:"max_wait"`
}

// Summarise works out the Waits of some jobs. They are zero if there are none.
func Summarise(services iter.Seq[Service]) Waits {
	var waits []pbs.Duration
	var waited, slowdown float64
	for service := range services {
		waits = append(waits, service.Wait)
		waited, slowdown = waited+inSeconds(service.Wait), slowdown+service.BoundedSlowdown()
	}
	jobs := len(waits)
	if jobs == 0 {
		return Waits{}
	}
	slices.Sort(waits)
	percentile := func(percent int) float64 { return inSeconds(waits[(percent*jobs+99)/100-1]) }
	return Waits{jobs, waited / float64(jobs), slowdown / float64(jobs), percentile(50), percentile(99), percentile(100)}
}

// Metrics is the figures of a replay.
type Metrics struct {
	Policy string `json:"policy"`
	Waits
	// Makespan is the seconds from the first arrival to the last end, and
	// Utilisation the share of the CPUs' time in them that went to runs which were kept.
	Makespan    float64 `json:"makespan"`
	Utilisation float64 `json:"utilisation"`
	Suspensions int     `json:"suspensions"`
	Restarts    int     `json:"restarts"`
	// Cut counts the jobs that their walltime ended before the log's run time.
	Cut         int   `json:"cut_to_walltime"`
	DroppedJobs int   `json:"dropped_jobs"`
	Dropped     Drops `json:"dropped"`
	// Recorded is how the same jobs fared on the real machine.
	Recorded Waits `json:"recorded,omitzero"`

	Deadlines *DeadlineMetrics `json:"deadlines,omitzero"`
	Flexible  *FlexibleMetrics `json:"flexible,omitzero"`
}

// Span is the first arrival and the last end of the jobs that were served.
func (r *Result) Span() (first, last pbs.Time) {
	for i, outcome := range r.Outcomes {
		if outcome.Ended != 0 {
			first, last = earlier(first, r.Workload.Jobs[i].Arrival), max(last, outcome.Ended)
		}
	}
	return first, last
}

// Metrics works out the figures.
func (r *Result) Metrics() Metrics {
	first, last := r.Span()
	m := Metrics{
		Policy: r.Policy, Waits: Summarise(r.Served()), Recorded: Summarise(r.Recorded()), Deadlines: r.deadlineMetrics(), Flexible: r.flexibleMetrics(),
		Makespan: inSeconds(last.Since(first)), DroppedJobs: r.Dropped.Jobs(), Dropped: append(Drops{}, r.Dropped...),
	}
	var work float64
	for _, outcome := range r.Outcomes {
		work += float64(outcome.CPUs) * inSeconds(outcome.Ran)
		m.Suspensions, m.Restarts = m.Suspensions+outcome.Suspensions, m.Restarts+outcome.Restarts
		if outcome.Cut {
			m.Cut++
		}
	}
	if capacity := float64(r.CPUs) * m.Makespan; capacity > 0 {
		m.Utilisation = work / capacity
	}
	return m
}
