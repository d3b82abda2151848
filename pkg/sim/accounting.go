package sim

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const stampLayout = "01/02/2006 15:04:05"

var (
	dayFile          = regexp.MustCompile(`^\d{8}(\.gz)?$`)
	reservationQueue = regexp.MustCompile(`^[RSM]\d+$`)
)

type accountingReader struct {
	workload Workload
	orders   map[string]*Order
	peaks    peaks
	// pasts has what the log has said of jobs that have not ended yet.
	pasts map[string]*past
	// ended keeps a record that is in two files from counting twice.
	ended map[ending]struct{}
	// reruns and reserved count the runs that were requeued, and the jobs of reservations.
	reruns, reserved int
}

type ending struct {
	id    string
	start pbs.Time
}

type past struct {
	// requeued is the end of the job's previous run.
	requeued pbs.Time
	// pauses has the stamps of the run's suspensions and resumptions, in turn.
	pauses []pbs.Time
}

// ReadAccounting reads the accounting logs of peerbatch, OpenPBS or Torque. A
// folder stands for the files in it that are named YYYYMMDD.
//
// Each E record becomes a job, which arrives when it became eligible to run. The
// machine is inferred from the most that jobs held of each node at once.
func ReadAccounting(paths ...string) (*Workload, error) {
	files, err := accountingFiles(paths)
	if err != nil {
		return nil, err
	}
	r := &accountingReader{orders: map[string]*Order{}, peaks: peaks{}, pasts: map[string]*past{}, ended: map[ending]struct{}{}}
	for _, file := range files {
		if err := eachLine(file, r.line); err != nil {
			return nil, err
		}
	}
	w := &r.workload
	if len(w.Jobs)+w.Dropped.Jobs() == 0 {
		return nil, fmt.Errorf("no job ends in %s: give a log that has E records", strings.Join(paths, ", "))
	}
	// The log's own order is that of the ends, which would give away the run times.
	slices.SortStableFunc(w.Jobs, func(a, b Job) int {
		if a.Arrival != b.Arrival {
			return cmp.Compare(a.Arrival, b.Arrival)
		}
		return submissionOrder(a.ID).Compare(submissionOrder(b.ID))
	})
	w.Machine = r.peaks.machine()
	if r.reruns > 0 {
		w.Notes = append(w.Notes, fmt.Sprintf("Runs that were requeued are left out (%d); such a job arrives when its last run became possible.", r.reruns))
	}
	if r.reserved > 0 {
		w.Notes = append(w.Notes, fmt.Sprintf("Jobs that ran in reservations are replayed as ordinary jobs of the default queue (%d).", r.reserved))
	}
	return w, nil
}

func submissionOrder(id string) pbs.JobID {
	ref, _ := pbs.ParseRef(id)
	order, _ := ref.ID()
	return order
}

// accountingFiles lists the files day by day.
func accountingFiles(paths []string) (files []string, err error) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			files = append(files, path)
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return entry.IsDir() || !dayFile.MatchString(entry.Name()) })
		if len(entries) == 0 {
			return nil, fmt.Errorf("%s has no file named YYYYMMDD or YYYYMMDD.gz: name the server's accounting folder, or the files themselves", path)
		}
		for _, entry := range entries {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	slices.SortStableFunc(files, func(a, b string) int { return cmp.Compare(filepath.Base(a), filepath.Base(b)) })
	return files, nil
}

func (r *accountingReader) line(line string) error {
	parts := strings.SplitN(line, ";", 4)
	// The zone is not in the log, so a stamp is read as UTC and corrected later.
	stamp, err := time.Parse(stampLayout, parts[0])
	if err != nil || len(parts) < 4 {
		return fmt.Errorf("%q is no accounting record, which reads MM/DD/YYYY HH:MM:SS;TYPE;ID;TEXT: correct or remove the line", pbs.Excerpt(line))
	}
	kind, id := pbs.EventKind(parts[1]), parts[2]
	switch kind {
	case pbs.EventSuspended, pbs.EventResumed:
		if p := r.pastOf(id); (len(p.pauses)%2 == 0) == (kind == pbs.EventSuspended) {
			p.pauses = append(p.pauses, pbs.TimeOf(stamp))
		}
	case pbs.EventRequeued:
		record := parseRecord(parts[3])
		*r.pastOf(id) = past{requeued: record.time("end")}
		r.reruns++
		return record.err
	case pbs.EventEnded:
		// An array's own record repeats its subjobs.
		if !strings.Contains(id, "[]") {
			return r.end(strings.Clone(id), pbs.TimeOf(stamp), parseRecord(parts[3]))
		}
	}
	return nil
}

func (r *accountingReader) pastOf(id string) *past {
	if r.pasts[id] == nil {
		r.pasts[strings.Clone(id)] = &past{}
	}
	return r.pasts[id]
}

func (r *accountingReader) end(id string, stamp pbs.Time, record *record) error {
	w, before := &r.workload, *r.pastOf(id)
	delete(r.pasts, id)
	run := pbs.Period{From: record.time("start"), To: record.time("end")}
	eligible := cmp.Or(record.time("etime"), record.time("qtime"), record.time("ctime"))
	length, chunks := record.duration("resources_used.walltime"), record.chunks()
	record.require("user", "end")
	_, repeated := r.ended[ending{id, run.From}]
	switch {
	case record.err != nil || repeated:
		return record.err
	case run.From == 0 || len(chunks) == 0:
		w.Dropped.add("never ran", id)
		return nil
	case eligible == 0:
		w.Dropped.add("no submit time", id)
		return nil
	case run.To < run.From:
		w.Dropped.add("ended before it started", id)
		return nil
	}
	r.ended[ending{id, run.From}] = struct{}{}
	pauses, paused := before.pausesIn(run, stamp)
	r.peaks.add(chunks, run, pauses)
	if record.text("resources_used.walltime") == "" {
		length = run.To.Since(run.From) - paused
	}
	arrival := min(max(eligible, before.requeued), run.From)
	w.Jobs = append(w.Jobs, Job{
		Order: r.order(record, chunks), ID: id, Name: strings.Clone(cmp.Or(record.text("jobname"), "job")),
		// The log rounds to seconds, and a job of none would never hold its nodes.
		Arrival: arrival, Length: max(length, pbs.Second), Waited: run.From.Since(arrival) + paused,
	})
	return record.err
}

// pausesIn is when a run was suspended, given the stamp of the record of its end.
func (p past) pausesIn(run pbs.Period, stamp pbs.Time) (pauses []pbs.Period, total pbs.Duration) {
	const zoneStep = 15 * time.Minute
	zone := pbs.DurationOf(pbs.Duration(stamp - run.To).Std().Round(zoneStep))
	within := func(at pbs.Time) pbs.Time { return min(max(at.Add(-zone), run.From), run.To) }
	for ends := range slices.Chunk(p.pauses, 2) {
		pause := pbs.Period{From: within(ends[0]), To: run.To}
		if len(ends) == 2 {
			pause.To = max(within(ends[1]), pause.From)
		}
		pauses, total = append(pauses, pause), total+pause.To.Since(pause.From)
	}
	return pauses, total
}

func (r *accountingReader) order(record *record, chunks []heldChunk) *Order {
	queue := record.text("queue")
	if reservationQueue.MatchString(queue) {
		queue = ""
		r.reserved++
	}
	user := record.text("user")
	order := &Order{
		Caller: callerOf(user, cmp.Or(record.text("group"), user)), Queue: queue,
		Project: record.text("project"), Account: record.text("account"), Asked: record.asked(chunks),
	}
	if order.Project == pbs.DefaultProject {
		order.Project = ""
	}
	key := fmt.Sprintf("%q %q %q %q %q %q", user, order.Caller.Groups, queue, order.Project, order.Account, order.Asked)
	if r.orders[key] == nil {
		r.orders[key] = order
	}
	return r.orders[key]
}

// record is the NAME=VALUE pairs of a line. Its readers keep the first mistake in err.
type record struct {
	pairs []pbs.Ask
	err   error
}

func parseRecord(text string) *record {
	r := &record{pairs: make([]pbs.Ask, 0, 32)}
	for text != "" {
		word, rest, _ := strings.Cut(text, " ")
		name, value, assigned := strings.Cut(word, "=")
		// OpenPBS quotes a value that has blanks in it.
		if value != "" && (value[0] == '"' || value[0] == '\'') {
			if quoted, after, closed := strings.Cut(text[len(name)+2:], value[:1]); closed {
				value, rest = quoted, after
			}
		}
		if text = rest; assigned {
			r.pairs = append(r.pairs, pbs.Ask{Name: name, Value: value})
		}
	}
	return r
}

func (r *record) text(name string) string {
	if at := slices.IndexFunc(r.pairs, func(pair pbs.Ask) bool { return pair.Name == name }); at >= 0 {
		return r.pairs[at].Value
	}
	return ""
}

func (r *record) fail(name, fix string) {
	if r.err == nil {
		r.err = fmt.Errorf("%s is %q: %s, or remove the line", name, pbs.Excerpt(r.text(name)), fix)
	}
}

func (r *record) require(names ...string) {
	for _, name := range names {
		if r.err == nil && r.text(name) == "" {
			r.err = fmt.Errorf("the E record has no %s=, so it may be cut short: complete or remove the line", name)
		}
	}
}

// time is 0 if the record lacks it.
func (r *record) time(name string) pbs.Time {
	count, err := strconv.ParseInt(cmp.Or(r.text(name), "0"), 10, 64)
	if err != nil || count < 0 || count > maxSeconds {
		r.fail(name, "write the seconds since 1970")
	}
	return pbs.Time(seconds(count))
}

// duration is 0 if the record lacks it.
func (r *record) duration(name string) pbs.Duration {
	length, err := pbs.ParseDuration(cmp.Or(r.text(name), "0"))
	if err != nil {
		r.fail(name, "write HH:MM:SS")
	}
	return length
}
