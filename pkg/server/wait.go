package server

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// progressInterval spaces out news of jobs that have not ended. An end is
// reported at once.
const progressInterval = 100 * time.Millisecond

// waiter is one call that waits for jobs to end.
type waiter struct {
	// open is the jobs that have not been reported as ended, by sequence number.
	open map[uint64][]pbs.JobID
	// changed has the latest record of each plain job or array with news. It is
	// guarded by the waiters' lock.
	changed         map[uint64]*pbs.Job
	progress, ended chan struct{}
}

type waiters struct {
	mu    sync.Mutex
	bySeq map[uint64][]*waiter
}

func (ws *waiters) add(seq uint64, w *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.bySeq == nil {
		ws.bySeq = map[uint64][]*waiter{}
	}
	ws.bySeq[seq] = append(ws.bySeq[seq], w)
}

func (ws *waiters) remove(seq uint64, w *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.bySeq[seq] = slices.DeleteFunc(ws.bySeq[seq], func(other *waiter) bool { return other == w }); len(ws.bySeq[seq]) == 0 {
		delete(ws.bySeq, seq)
	}
}

// follow needs no subjob's change: its array changes with it.
func (ws *waiters) follow(changes *state.Changes) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, change := range changes.Jobs {
		if job := change.New; !job.ID.IsSubjob() {
			for _, w := range ws.bySeq[job.ID.Seq] {
				if w.changed[job.ID.Seq] = job; job.End != nil {
					signal(w.ended)
				}
				signal(w.progress)
			}
		}
	}
}

func (ws *waiters) take(w *waiter) map[uint64]*pbs.Job {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	changed := w.changed
	w.changed = map[uint64]*pbs.Job{}
	return changed
}

func (l *leader) wait(c *call, request *api.Wait) error {
	w := &waiter{open: map[uint64][]pbs.JobID{}, changed: map[uint64]*pbs.Job{}, progress: make(chan struct{}, 1), ended: make(chan struct{}, 1)}
	defer func() {
		for seq := range w.open {
			l.waiters.remove(seq, w)
		}
	}()
	out := l.newLineWriter(c)
	for refs := range slices.Chunk(request.Jobs, pageSize) {
		var lines []api.Listed
		l.describing(c.caller, func(d *describer) { lines = d.watch(w, refs) })
		out.write(lines)
	}
	for out.flush(); len(w.open) > 0 && out.err == nil; out.flush() {
		if http.NewResponseController(c.w).Flush() != nil || !l.awaitNews(c, w) {
			// A stream that ended in good order would say that the jobs have.
			panic(http.ErrAbortHandler)
		}
		var lines []api.Listed
		l.describing(c.caller, func(d *describer) { lines = d.news(w) })
		out.write(lines)
	}
	return nil
}

// watch describes jobs as they are, and starts following those that go on.
func (d *describer) watch(w *waiter, refs []pbs.Ref) (lines []api.Listed) {
	for _, ref := range refs {
		job, refusal := d.one(ref)
		if refusal != nil {
			lines = append(lines, d.failure(ref, refusal))
			continue
		}
		lines = append(lines, d.line(job, api.ViewStatus))
		if seq := job.ID.Seq; job.End == nil {
			if w.open[seq] == nil {
				d.waiters.add(seq, w)
			}
			w.open[seq] = append(w.open[seq], job.ID)
		}
	}
	return lines
}

func (l *leader) awaitNews(c *call, w *waiter) bool {
	var overdue <-chan time.Time
	for progress := w.progress; ; {
		select {
		case <-progress:
			progress, overdue = nil, time.After(progressInterval)
		case <-overdue:
			return true
		case <-w.ended:
			return true
		case <-c.Context().Done():
			return false
		case <-l.running.Done():
			return false
		}
	}
}

func (d *describer) news(w *waiter) (lines []api.Listed) {
	changed := d.waiters.take(w)
	for _, seq := range slices.Sorted(maps.Keys(changed)) {
		w.open[seq] = slices.DeleteFunc(w.open[seq], func(id pbs.JobID) bool {
			job := changed[seq]
			if id.IsSubjob() {
				job = d.view.Subjob(job, id.Index())
			}
			lines = append(lines, d.line(job, api.ViewStatus))
			return job.End != nil
		})
		if len(w.open[seq]) == 0 {
			delete(w.open, seq)
			d.waiters.remove(seq, w)
		}
	}
	return lines
}
