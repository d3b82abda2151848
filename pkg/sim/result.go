package sim

import (
	"cmp"
	"encoding/csv"
	"io"
	"slices"
	"strconv"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Result is what became of a workload under one policy.
type Result struct {
	Workload *Workload
	Policy   string
	// Predictor is empty if the policy took no notice of deadlines.
	Predictor pbs.Predictor
	// CPUs is the size of the machine.
	CPUs int64
	// Outcomes has an entry for each of the workload's jobs.
	Outcomes []Outcome
	// Stretches are in the order in which they ended.
	Stretches []Stretch
	// Dropped includes what the workload's reader dropped.
	Dropped Drops
	// Hosted counts the runs of other sites' jobs.
	Hosted int
}

// Outcome is what became of one job. It is zero for one that was dropped.
type Outcome struct {
	// Started is the start of its first run, and Ended the end of its last.
	Started, Ended pbs.Time
	// Ran is the running time of its last run. All other time was waiting.
	Ran  pbs.Duration
	CPUs int64
	// Restarts counts the runs that were stopped and thrown away.
	Suspensions, Restarts int
	// Cut is true if its walltime ended it.
	Cut bool
	// Promise is set if its deadline was accepted.
	Promise *pbs.Promise
	// Away is true if a peer ran it.
	Away bool
}

// Stretch is a time for which a job ran without a break.
type Stretch struct {
	// Job is a place in the workload.
	Job        int
	Start, End pbs.Time
	CPUs       int64
}

// WriteSchedule writes a CSV row for each stretch, in the order of their starts
// and in the log's own seconds.
func (r *Result) WriteSchedule(to io.Writer) error {
	stretches := slices.Clone(r.Stretches)
	slices.SortFunc(stretches, func(a, b Stretch) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Job, b.Job)) })
	// The writer keeps its first error.
	rows, origin := csv.NewWriter(to), r.Workload.Origin
	_ = rows.Write([]string{"job", "start", "end", "processors"})
	for _, s := range stretches {
		_ = rows.Write([]string{r.Workload.Jobs[s.Job].ID, formatSeconds(s.Start.Since(origin)), formatSeconds(s.End.Since(origin)), strconv.FormatInt(s.CPUs, 10)})
	}
	rows.Flush()
	return rows.Error()
}

func inSeconds(d pbs.Duration) float64 { return float64(d) / float64(pbs.Second) }

func formatSeconds(d pbs.Duration) string { return strconv.FormatFloat(inSeconds(d), 'f', -1, 64) }
