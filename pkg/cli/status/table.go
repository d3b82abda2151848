package status

import (
	"bufio"
	"fmt"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	narrowHeader = "Job id            Name             User              %s S Queue\n" +
		"----------------  ---------------- ----------------  -------- - -----\n"
	wideHeader = "Job id                         Name            User             %s S Queue\n" +
		"-----------------------------  --------------- ---------------  -------- - ---------------\n"
)

// defaultTable is plain qstat. Programs split its rows at white space, so each
// has exactly six fields, and an id is never cut.
type defaultTable struct {
	out           *bufio.Writer
	wide, percent bool
	comment       string
	begun         bool
}

func (t *defaultTable) view() api.View {
	if t.percent {
		return api.ViewStatus
	}
	return api.ViewRow
}

func (t *defaultTable) print(line api.Listed) {
	header, idWidth, width := narrowHeader, 17, 16
	if t.wide {
		header, idWidth, width = wideHeader, 30, 15
	}
	row, heading, used := rowOf(line), "Time Use", "0"
	if t.percent {
		heading, used = " % done ", percentDone(line.Job)+" "
	} else if row.CPUTime != nil {
		used = row.CPUTime.String()
	}
	if !t.begun {
		t.begun = true
		if t.comment != "" {
			put(t.out, printable(t.comment), "\n")
		}
		fmt.Fprintf(t.out, header, heading)
	}
	// PBS stars a name that only just fits, too.
	name := word(row.Name)
	if utf8.RuneCountInString(name) >= width {
		name = head(name, width-1) + "*"
	}
	left(t.out, row.ID, idWidth)
	left(t.out, name, width)
	left(t.out, fit(word(row.Owner), width), width+1)
	right(t.out, used, 8)
	left(t.out, string(row.State), 1)
	queue := fit(word(row.Queue), width)
	put(t.out, queue)
	pad(t.out, width-utf8.RuneCountInString(queue))
	put(t.out, "\n")
}

func (*defaultTable) finish() {}

// percentDone is the share of an array's subjobs that have ended, or of a
// job's time limit that it has used.
func percentDone(job *pbs.JobStatus) string {
	var done, total int64
	switch {
	case job.State.Ended():
		done, total = 1, 1
	case job.Array != nil:
		done, total = int64(job.Array.Ended()), int64(job.Spec.Indices.Count())
	case job.Usage != nil:
		used, limit := timeUsed(job)
		done, total = int64(used), int64(limit)
	}
	if total == 0 {
		return "--"
	}
	return fmt.Sprint(min(100*done/total, 100))
}

// timeUsed measures a job by CPU time if it asked for cput, else by walltime.
// The limit is 0 if there is none.
func timeUsed(job *pbs.JobStatus) (used, limit pbs.Duration) {
	var usage pbs.Usage
	if job.Usage != nil {
		usage = *job.Usage
	}
	if cput := job.Spec.Request.List.N(pbs.ResCPUTime); cput > 0 {
		return usage.CPUTime, pbs.Duration(cput)
	}
	return usage.Walltime, job.Spec.Request.Walltime()
}
