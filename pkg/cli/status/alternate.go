package status

import (
	"bufio"
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	absent      = " -- "
	extraIndent = "\n   "
)

// alternateTable is qstat -a and the flags that imply it.
type alternateTable struct {
	out             *bufio.Writer
	options         *qstatOptions
	server, comment string
	now             time.Time
	begun           bool
	// unsorted holds the rows of -T, which are known only at the end.
	unsorted []alternateRow
}

type alternateRow struct {
	// cells are the eleven columns, and extra is what -n and -s add.
	cells [11]string
	extra string
	rank  pbs.Time
}

func (*alternateTable) view() api.View { return api.ViewStatus }

func (t *alternateTable) print(line api.Listed) {
	row := t.row(line.Job)
	if t.options.estimates {
		t.unsorted = append(t.unsorted, row)
	} else {
		t.write(&row)
	}
}

func (t *alternateTable) finish() {
	slices.SortStableFunc(t.unsorted, func(a, b alternateRow) int { return cmp.Compare(a.rank, b.rank) })
	for at := range t.unsorted {
		t.write(&t.unsorted[at])
	}
}

func (t *alternateTable) widths() [11]int {
	if t.options.wide {
		return [...]int{30, 15, 15, 15, 8, 4, 5, 6, 5, 1, 5}
	}
	return [...]int{15, 8, 8, 10, 6, 3, 3, 6, 5, 1, 5}
}

func (t *alternateTable) writeHeader() {
	widths := t.widths()
	margin := 0
	for _, width := range widths[:7] {
		margin += width + 1
	}
	put(t.out, "\n", t.server, ": ", printable(t.comment), "\n")
	last := "Elap"
	if t.options.estimates {
		pad(t.out, margin)
		put(t.out, "               Est\n")
		last = "Start"
	}
	pad(t.out, margin)
	put(t.out, "Req'd  Req'd   ", last, "\n")
	for at, title := range []string{"Job ID", "Username", "Queue", "Jobname", "SessID", "NDS", "TSK", "Memory", "Time", "S"} {
		left(t.out, title, widths[at])
	}
	put(t.out, "Time\n")
	for _, width := range widths[:10] {
		put(t.out, strings.Repeat("-", width), " ")
	}
	put(t.out, "-----\n")
}

func (t *alternateTable) write(row *alternateRow) {
	if !t.begun {
		t.begun = true
		t.writeHeader()
	}
	widths := t.widths()
	for at, cell := range row.cells[:10] {
		// A cut id would name no job, and a cut size would be a wrong one.
		if at != 0 && at != 7 {
			cell = fit(cell, widths[at])
		}
		if at < 4 {
			left(t.out, cell, widths[at])
		} else {
			right(t.out, cell, widths[at])
		}
	}
	pad(t.out, widths[10]-len(row.cells[10]))
	put(t.out, row.cells[10], row.extra, "\n")
}

func (t *alternateTable) row(job *pbs.JobStatus) alternateRow {
	asked := job.Spec.Request.List
	session, requested, last := absent, absent, absent
	used, limit := timeUsed(job)
	if limit > 0 {
		requested = head(limit.String(), 5)
	}
	if job.Usage != nil {
		last = head(used.String(), 5)
		if job.Usage.Session != 0 {
			session = strconv.Itoa(job.Usage.Session)
		}
	}
	var row alternateRow
	if t.options.estimates {
		row.rank, last = math.MaxInt64, absent
		if job.State.Active() || job.State == pbs.Begun {
			row.rank = 0
		} else if start := estimatedStart(job); start != 0 {
			row.rank, last = start, startText(start.Local(), t.now)
		}
	}
	row.cells = [...]string{
		job.ID.At(job.Server), word(job.Spec.Owner), word(job.Queue), word(job.Spec.Name), session,
		amountText(asked, pbs.ResNodeCount), amountText(asked, pbs.ResCPUs), t.options.memoryText(asked),
		requested, string(job.State), last,
	}
	if t.options.hosts {
		row.extra += t.hostsText(job)
	}
	if t.options.comments {
		row.extra += t.commentText(job)
	}
	return row
}

func amountText(resources pbs.Resources, name string) string {
	value, _ := resources.Get(name)
	return cmp.Or(value.Text, absent)
}

// memoryText keeps the unit that mem was given in while four digits suffice.
func (o *qstatOptions) memoryText(resources pbs.Resources) string {
	mem, ok := resources.Get(pbs.ResMem)
	inUnit := func(shift int) int64 { return (mem.N + 1<<shift - 1) >> shift }
	unit := strings.TrimLeft(mem.Text, "0123456789")
	switch {
	case !ok:
		return absent
	case o.gigabytes:
		return strconv.FormatInt(inUnit(30), 10) + "gb"
	case o.megawords:
		return strconv.FormatInt(inUnit(23), 10) + "mw"
	case len(mem.Text)-len(unit) <= 4:
		return mem.Text
	}
	power := 1
	for inUnit(10*power) > 9999 {
		power++
	}
	return strconv.FormatInt(inUnit(10*power), 10) + sizePrefixes[power-1:power] + "b"
}

const sizePrefixes = "kmgtp"

func (t *alternateTable) hostsText(job *pbs.JobStatus) string {
	start := extraIndent
	if t.options.oneLine {
		start = " "
	}
	if job.Run == nil {
		return start + absent
	}
	limit := 77
	if t.options.wide {
		limit = 117
	}
	var text strings.Builder
	text.WriteString(start)
	column := 3
	for chunk := range strings.SplitAfterSeq(job.ExecHost(), "+") {
		host, slot, _ := strings.Cut(chunk, "/")
		host, _, _ = strings.Cut(host, ".")
		chunk = host + "/" + slot
		if column > 3 && column+len(chunk) > limit && !t.options.oneLine {
			text.WriteString(extraIndent)
			column = 3
		}
		text.WriteString(chunk)
		column += len(chunk)
	}
	return text.String()
}

// commentText is whole with -w or -1, since its end often says why a job waits.
func (t *alternateTable) commentText(job *pbs.JobStatus) string {
	const limit, ellipsis = 75, "..."
	comment := cmp.Or(printable(job.Comment), absent)
	if t.options.oneLine {
		return " " + comment
	}
	if !t.options.wide && utf8.RuneCountInString(comment) > limit {
		comment = head(comment, limit-len(ellipsis)) + ellipsis
	}
	return extraIndent + comment
}

// estimatedStart is the scheduler's estimate, else the time that the job waits
// for, else 0.
func estimatedStart(job *pbs.JobStatus) pbs.Time {
	if job.Estimate != nil {
		return job.Estimate.Start
	}
	if job.State == pbs.Waiting {
		return job.Spec.NotBefore
	}
	return 0
}

// startText spells a time in five characters, more coarsely the later it is.
func startText(start, now time.Time) string {
	today := time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, now.Location())
	switch {
	case start.Before(today.AddDate(0, 0, 1)):
		return start.Format("15:04")
	case start.Before(today.AddDate(0, 0, 7)):
		return start.Format("Mon")[:2] + start.Format(" 15")
	case start.Year() == now.Year():
		return start.Format("Jan")
	case start.Before(today.AddDate(5, 0, 0)):
		return start.Format("2006")
	}
	return ">5yrs"
}
