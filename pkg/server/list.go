package server

import (
	"bufio"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// pageSize is how many jobs a listing reads per turn of the store's lock.
// Encoding and sending happen outside it, so a slow reader holds up nobody.
const pageSize = 128

// lineWriter streams an answer as one JSON value a line.
type lineWriter struct {
	*leader
	buffer  *bufio.Writer
	encoder *json.Encoder
	err     error
}

func (l *leader) newLineWriter(c *call) *lineWriter {
	c.w.Header().Set("Content-Type", "application/x-ndjson")
	buffer := bufio.NewWriterSize(c.w, 16<<10)
	return &lineWriter{leader: l, buffer: buffer, encoder: json.NewEncoder(buffer)}
}

func (w *lineWriter) write(lines []api.Listed) {
	for _, line := range lines {
		if line.Job != nil {
			w.addHome(line.Job)
		}
		if w.err == nil {
			w.err = w.encoder.Encode(line)
		}
	}
}

func (w *lineWriter) flush() {
	if w.err == nil {
		w.err = w.buffer.Flush()
	}
}

// listing is one query being answered.
type listing struct {
	*lineWriter
	*call
	query *api.Query
	queue string
}

func (l *leader) list(c *call, query *api.Query) (err error) {
	q := &listing{call: c, query: query}
	done, err := c.share.list(c.Context())
	defer done()
	if err != nil {
		return link.Retry{Cause: err}
	}
	var reordered []*pbs.Job
	l.describing(c.caller, func(d *describer) {
		q.queue, err = d.checkQuery(query)
		if len(query.Jobs) == 0 {
			reordered = d.view.Reordered()
		}
	})
	if err != nil {
		return err
	}
	q.lineWriter = l.newLineWriter(c)
	defer q.flush()
	if len(query.Jobs) == 0 {
		q.all(reordered)
	}
	for _, ref := range query.Jobs {
		q.named(ref)
	}
	return nil
}

// checkQuery returns the queue that a query is limited to, if any.
func (d *describer) checkQuery(query *api.Query) (queue string, err error) {
	if query.History && !d.view.Config().Server.HistoryEnabled {
		return "", pbs.ErrNoHistory.Err()
	}
	if !slices.Contains([]api.View{api.ViewStatus, api.ViewFull, api.ViewRow}, query.View) {
		return "", pbs.ErrInvalidRequest.Because("view %q: use %q, %q or none", query.View, api.ViewFull, api.ViewRow)
	}
	queue, server, _ := strings.Cut(query.Queue, "@")
	if queue != "" || !pbs.NamesCluster(server, d.view.Config().Name, d.caller.Host) {
		_, err = d.view.Destination(query.Queue, d.caller.Host)
	}
	return queue, err
}

// page describes some jobs under the lock, then sends them.
func (q *listing) page(read func(d *describer, add func(api.Listed))) {
	var lines []api.Listed
	q.describing(q.caller, func(d *describer) {
		d.forVisitor = q.visitor != nil
		read(d, func(line api.Listed) { lines = append(lines, line) })
	})
	if q.write(lines); q.share.spendOn(q.Context(), q.query.View, len(lines)) != nil {
		// An answer that ended in good order would pass for the whole list.
		panic(http.ErrAbortHandler)
	}
}

// all lists the jobs that pass the filters, in the order of submission as
// qorder has changed it.
func (q *listing) all(reordered []*pbs.Job) {
	moved := map[pbs.JobID]bool{}
	for _, job := range reordered {
		moved[job.ID] = true
	}
	for next, more := uint64(0), true; more && q.err == nil; {
		var jobs []*pbs.Job
		q.describing(q.caller, func(d *describer) { jobs = d.view.Page(next, pageSize, q.query.History) })
		if more = len(jobs) == pageSize; more {
			next = jobs[pageSize-1].ID.Seq + 1
		}
		jobs = slices.DeleteFunc(jobs, func(job *pbs.Job) bool { return moved[job.ID] })
		for len(reordered) > 0 && (!more || state.ListedAs(reordered[0]) < next) {
			at := slices.IndexFunc(jobs, func(job *pbs.Job) bool { return !moved[job.ID] && job.ID.Seq >= state.ListedAs(reordered[0]) })
			if at < 0 {
				at = len(jobs)
			}
			jobs, reordered = slices.Insert(jobs, at, reordered[0]), reordered[1:]
		}
		q.filtered(jobs)
	}
}

// filtered lists one page, stopping after each array for its subjobs.
func (q *listing) filtered(jobs []*pbs.Job) {
	for len(jobs) > 0 {
		var array *pbs.Job
		q.page(func(d *describer, add func(api.Listed)) {
			for ; len(jobs) > 0 && array == nil; jobs = jobs[1:] {
				job := d.current(jobs[0])
				if job == nil || !q.covers(d, job) {
					continue
				}
				if q.wants(d, job) {
					add(d.line(job, q.query.View))
				}
				if job.Array != nil && q.query.Subjobs {
					array = job
				}
			}
		})
		if array != nil {
			q.subjobs(array, array.Spec.Indices)
		}
	}
}

// current is the present record of a plain job or an array, or nil if it is gone.
func (d *describer) current(job *pbs.Job) *pbs.Job {
	if job.End == nil {
		job, _ = d.view.Find(job.ID.Ref(), d.caller.Host)
	}
	if job == nil || job.End != nil && job.End.Forgotten {
		return nil
	}
	return job
}

// covers applies the filters that an array and its subjobs pass or fail together.
func (q *listing) covers(d *describer, job *pbs.Job) bool {
	if job.End != nil && (!q.query.History || !d.view.Remembers(job, d.now)) {
		return false
	}
	owned := len(q.query.Users) == 0 || slices.Contains(q.query.Users, job.Spec.Owner) ||
		pbs.AccessList(q.query.Users).Admits(job.Spec.Host, job.Spec.Owner)
	return owned && d.maySee(job) && q.visitor.maySee(q.caller, job) && (q.queue == "" || job.Queue == q.queue)
}

func (q *listing) wants(d *describer, job *pbs.Job) bool {
	return len(q.query.Jobs) > 0 || q.query.States == "" || strings.Contains(q.query.States, string(d.shownState(job)))
}

func (q *listing) subjobs(array *pbs.Job, indices pbs.Indices) {
	var chunk []int
	send := func() {
		q.page(func(d *describer, add func(api.Listed)) {
			if latest := d.current(array); latest != nil {
				for _, index := range chunk {
					if job := d.view.Subjob(latest, index); q.wants(d, job) {
						add(d.line(job, q.query.View))
					}
				}
			}
		})
		chunk = chunk[:0]
	}
	for index := range indices.All() {
		if chunk = append(chunk, index); len(chunk) == pageSize {
			if send(); q.err != nil {
				return
			}
		}
	}
	send()
}

// lookUp finds the plain job or array behind an operand that the caller may
// see, and those of the array's indices that the operand names.
func (d *describer) lookUp(ref pbs.Ref) (*pbs.Job, pbs.Indices, *pbs.Error) {
	ref = d.view.LocalRef(ref)
	job, unknown := d.view.Find(ref, d.caller.Host)
	if unknown != nil {
		return nil, nil, unknown
	}
	indices := ref.Indices.Intersect(job.Spec.Indices)
	if len(ref.Indices) > 0 && len(indices) == 0 {
		return nil, nil, pbs.ErrUnknownJob.Err()
	}
	if !d.maySee(job) {
		return nil, nil, pbs.ErrUnauthorized.Err()
	}
	return job, indices, nil
}

func (d *describer) failure(ref pbs.Ref, refusal *pbs.Error) api.Listed {
	return api.Listed{Failure: &pbs.Failure{Job: ref.At(d.view.Config().Name), Error: refusal}}
}

func (q *listing) named(ref pbs.Ref) {
	var job *pbs.Job
	var indices pbs.Indices
	q.page(func(d *describer, add func(api.Listed)) {
		var refusal *pbs.Error
		switch job, indices, refusal = d.lookUp(ref); {
		case refusal != nil || job.End == nil:
		case !d.view.Remembers(job, d.now):
			refusal = pbs.ErrUnknownJob.Err()
		case !q.query.History:
			refusal = pbs.ErrJobFinished.Err()
		}
		if refusal != nil {
			indices = nil
			add(d.failure(ref, refusal))
		} else if len(indices) == 0 {
			add(d.line(job, q.query.View))
			if q.query.Subjobs {
				indices = job.Spec.Indices
			}
		}
	})
	if len(indices) > 0 {
		q.subjobs(job, indices)
	}
}

// getJob is the short way for curl: one job in full, finished or not.
func (l *leader) getJob(c *call) error {
	var id pbs.JobID
	if err := id.UnmarshalText([]byte(c.PathValue("id"))); err != nil {
		return pbs.ErrInvalidRequest.Because("%v", err)
	}
	var status *pbs.JobStatus
	var refusal *pbs.Error
	l.describing(c.caller, func(d *describer) {
		var job *pbs.Job
		if job, refusal = d.one(id.Ref()); refusal == nil {
			status = d.status(job, true)
		}
	})
	if refusal != nil {
		return refusal
	}
	l.addHome(status)
	link.Respond(c.w, http.StatusOK, status)
	return nil
}

// one finds the job, array or subjob that an operand names.
func (d *describer) one(ref pbs.Ref) (*pbs.Job, *pbs.Error) {
	job, indices, refusal := d.lookUp(ref)
	switch {
	case refusal != nil || len(indices) == 0:
		return job, refusal
	case ref.Indices.Count() > 1:
		return nil, pbs.ErrInvalidRequest.Because("name single subjobs or the whole array, not a range")
	}
	return d.view.Subjob(job, indices[0].First), nil
}
