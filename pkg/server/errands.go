package server

import (
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const (
	// errandPatience is how long a host gets to say that the helper runs.
	errandPatience = 10 * time.Second
	// absencePatience outlasts the restart of a daemon. After it, the user's jobs
	// do not wait for that host at all, until none has asked for absenceMemory.
	absencePatience = 20 * time.Second
	absenceMemory   = time.Minute
)

// errands reaches the daemons of compute and login nodes.
type errands struct {
	mu       sync.Mutex
	streams  map[string]*nodeStream
	awaited  map[awaitedErrand]chan<- *api.ErrandOutcome
	absences map[absenceKey]absence
}

type awaitedErrand struct {
	node    string
	meeting api.Meeting
}

type absenceKey struct {
	host pbs.HostRef
	user string
}

type absence struct{ first, latest time.Time }

func newErrands() *errands {
	return &errands{streams: map[string]*nodeStream{}, awaited: map[awaitedErrand]chan<- *api.ErrandOutcome{}, absences: map[absenceKey]absence{}}
}

func (e *errands) locked(work func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	work()
}

// enlist sends a node's errands down that stream, until leave is called.
func (e *errands) enlist(node string, stream *nodeStream) (leave func()) {
	e.locked(func() { e.streams[node] = stream })
	return func() {
		e.locked(func() {
			if e.streams[node] == stream {
				delete(e.streams, node)
			}
		})
	}
}

func (e *errands) answered(node string, outcome *api.ErrandOutcome) {
	if outcome == nil {
		return
	}
	e.locked(func() {
		select {
		case e.awaited[awaitedErrand{node, outcome.Meeting}] <- outcome:
		default:
		}
	})
}

func (e *errands) assign(ctx context.Context, node string, errand *api.Errand) *api.ErrandOutcome {
	key, answer := awaitedErrand{node, errand.Meeting}, make(chan *api.ErrandOutcome, 1)
	var stream *nodeStream
	e.locked(func() { stream, e.awaited[key] = e.streams[node], answer })
	defer e.locked(func() { delete(e.awaited, key) })
	if stream == nil || !stream.Send(api.ToNode{Errand: errand}) {
		return &api.ErrandOutcome{Problem: "it is not connected", Passing: true}
	}
	select {
	case outcome := <-answer:
		return outcome
	case <-ctx.Done():
		return &api.ErrandOutcome{Problem: "it does not answer", Passing: true}
	}
}

// absentFor notes a try that began then, and returns how long all have failed.
func (e *errands) absentFor(key absenceKey, began time.Time, failed bool) time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !failed {
		delete(e.absences, key)
		return 0
	}
	gone := e.absences[key]
	if began.Sub(gone.latest) > absenceMemory {
		gone.first = began
	}
	gone.latest = time.Now()
	e.absences[key] = gone
	return gone.latest.Sub(gone.first)
}

// appoint has a host start an errand's helper, and tells the caller where it
// waits. A patient caller is sent round again while the host may be restarting.
func (l *leader) appoint(w http.ResponseWriter, r *http.Request, host pbs.HostRef, errand *api.Errand, patient bool) error {
	errand.Meeting += api.Meeting(rand.Text())
	ctx, cancel := context.WithTimeout(r.Context(), errandPatience)
	defer cancel()
	began := time.Now()
	outcome := l.assign(ctx, host, errand)
	problem := clip(outcome.Problem, keptNoteBytes)
	switch absent := l.errands.absentFor(absenceKey{host, errand.User}, began, outcome.Passing); {
	case outcome.Passing && patient && absent < absencePatience:
		return link.TurnAway("%s: %s", host.Name, problem)
	case outcome.Passing:
		return pbs.ErrUnavailable.Because("%s: %s", host.Name, problem)
	case problem != "":
		return pbs.ErrSystem.Because("%s: %s", host.Name, problem)
	}
	link.Respond(w, http.StatusOK, api.Appointment{Meeting: errand.Meeting, Host: host.Name})
	return nil
}

func (l *leader) assign(ctx context.Context, host pbs.HostRef, errand *api.Errand) *api.ErrandOutcome {
	var member *pbs.Member
	l.store.Read(func(view store.View) { member = view.Member(host.Role, host.Name) })
	switch {
	case member == nil:
		return &api.ErrandOutcome{Problem: "it does not belong to the cluster"}
	case host.Role != pbs.ServerHost:
		return l.errands.assign(ctx, host.Name, errand)
	case host.Name == l.self.Name:
		return l.porter.Start(errand)
	}
	outcome, err := link.Client(member.Address, l.identity.ClientConfigFor(member.Key)).Assign(ctx, errand)
	if err != nil {
		return &api.ErrandOutcome{Problem: err.Error(), Passing: true}
	}
	return outcome
}

// takeErrand serves the leader, where that is another server.
func (s *server) takeErrand(w http.ResponseWriter, r *http.Request, holder trust.Holder) error {
	var sender *pbs.Member
	s.store.Read(func(view store.View) { sender = view.Member(pbs.ServerHost, holder.Name) })
	if sender == nil || sender.Key != trust.Fingerprint(holder.Key) {
		return pbs.ErrUnauthorized.Because("server %s does not belong to the cluster", holder.Name)
	}
	errand, err := decodeBody[api.Errand](w, r, maxBodyBytes)
	if err == nil {
		link.Respond(w, http.StatusOK, s.porter.Start(errand))
	}
	return err
}
