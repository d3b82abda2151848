package server

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
	"github.com/peerbatch/peerbatch/pkg/peer/handover"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

type lendingStream = api.Stream[state.Orders, handover.FromHost]

// Bounds on what another site can make a session hold.
const (
	largestPeerMessage = 128 << 20
	mostUnread         = 1024
)

var errUnread = errors.New("the site does not read what it is sent")

// trade is the leader's sessions with other sites, by name.
type trade struct {
	mu         sync.Mutex
	lendings   map[string]*lending
	borrowings map[string]*borrowing
}

func newTrade() *trade {
	return &trade{lendings: map[string]*lending{}, borrowings: map[string]*borrowing{}}
}

func (t *trade) locked(work func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	work()
}

// follow wakes the sessions, which read from the state what they have to say.
func (t *trade) follow() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, session := range t.lendings {
		signal(session.wake)
	}
	for _, session := range t.borrowings {
		signal(session.wake)
	}
}

// lending is home's session with one host.
type lending struct {
	*lendingStream
	site string
	wake chan struct{}
	// mu is taken after the store's lock.
	mu     sync.Mutex
	lender *handover.Lender
}

func (l *leader) serveLoans(c *peerCall) error {
	return session(l, c.w, c.Request, func(stream *lendingStream) {
		s := &lending{lendingStream: stream, site: c.peer.Name, wake: make(chan struct{}, 1), lender: handover.NewLender(c.peer.Name)}
		l.trade.locked(func() {
			if earlier := l.trade.lendings[s.site]; earlier != nil {
				earlier.Close()
			}
			l.trade.lendings[s.site] = s
		})
		defer l.trade.locked(func() {
			if l.trade.lendings[s.site] == s {
				delete(l.trade.lendings, s.site)
			}
		})
		ctx, cancel := context.WithCancel(l.running)
		defer cancel()
		if err := l.lend(s, receiving(ctx, stream)); err != nil && ctx.Err() == nil {
			l.Log.Warn("cannot lend jobs", "site", s.site, "error", err)
		}
	})
}

// receiving gives a stream's messages, and is closed when the stream or ctx ends.
func receiving[Out, In any](ctx context.Context, stream *api.Stream[Out, In]) <-chan *In {
	const backlog = 64
	stream.Limit(largestPeerMessage)
	messages := make(chan *In, backlog)
	go func() {
		defer close(messages)
		for {
			message, err := stream.Receive()
			if err != nil {
				return
			}
			select {
			case messages <- &message:
			case <-ctx.Done():
				return
			}
		}
	}()
	return messages
}

// lend puts all that arrives during one commit into the next.
func (l *leader) lend(s *lending, messages <-chan *handover.FromHost) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for s.Backlog() < mostUnread {
		select {
		case <-s.wake:
		case <-timer.C:
		case message, open := <-messages:
			if !open {
				return nil
			}
			heard := []*handover.FromHost{message}
			for range len(messages) {
				heard = append(heard, <-messages)
			}
			if err := l.hear(s, heard); err != nil {
				return err
			}
		}
		var lend *state.Lend
		var next pbs.Time
		spent := l.askLender(s, func(view store.View, now pbs.Time) { lend, next = s.lender.Choose(view.State, now) })
		if lend != nil {
			if err := l.order(&state.Command{Lend: lend}); err != nil {
				return err
			}
		}
		spent += l.askLender(s, func(view store.View, _ pbs.Time) {
			if orders := s.lender.Orders(view.State, view.Content); orders != nil {
				s.Send(*orders)
				signal(s.wake)
			}
		})
		if timer.Stop(); next != 0 {
			timer.Reset(time.Until(next.Local()))
		}
		makeWay(spent)
	}
	return errUnread
}

// makeWay keeps a session that finds its work slow from holding the store's
// lock for more than half of the time.
func makeWay(spent time.Duration) {
	if spent > time.Millisecond {
		time.Sleep(min(spent, shortPause))
	}
}

func (l *leader) askLender(s *lending, look func(store.View, pbs.Time)) (spent time.Duration) {
	l.store.Read(func(view store.View) {
		s.mu.Lock()
		defer s.mu.Unlock()
		began := time.Now()
		look(view, pbs.TimeOf(began))
		spent = time.Since(began)
	})
	return spent
}

func (l *leader) hear(s *lending, messages []*handover.FromHost) error {
	var news *state.News
	l.askLender(s, func(view store.View, now pbs.Time) {
		news = s.lender.Hear(view.State, messages, now)
		for _, message := range messages {
			for _, going := range message.Going {
				if job := view.Lent(s.site)[going.Run]; job != nil {
					l.usage.record(job.Run, job.Run.Node(), going.Usage)
				}
			}
		}
	})
	if news == nil {
		return nil
	}
	return l.order(&state.Command{News: news})
}

func (t *trade) lendingTo(site string) (session *lending) {
	t.locked(func() { session = t.lendings[site] })
	return session
}

func (l *leader) reclaim(c *call, choice *api.PeerChoice, command *state.Command) (none struct{}, err error) {
	settings, _ := l.peers.Settings()
	peer := settings.Config.Peer(choice.Name)
	if peer == nil {
		return none, confattr.UnknownPeer(choice.Name)
	} else if l.trade.lendingTo(peer.Name) != nil {
		return none, pbs.ErrInvalidRequest.Because("%s is connected: use qrerun or qdel on its jobs", peer.Name)
	}
	command.Reclaim = &state.Reclaim{Site: peer.Name}
	if _, err = l.apply(c.Context(), command); err == nil {
		l.Log.Warn("the jobs lent to a site are reclaimed", "name", peer.Name, "by", c.caller.String())
	}
	return none, err
}

// withPeers adds to the reason why a job waits here why no peer has taken it.
func (d *describer) withPeers(job *pbs.Job, here string) string {
	config := d.view.Config()
	if !config.Queue(job.Queue).PeerExport && job.Spec.Site == "" || !slices.ContainsFunc(config.Peers, (*pbs.Peer).Approved) {
		return here
	}
	if why := state.WhyAtHome(job.Spec); why != "" {
		return here + "; no peer may take it, as " + why
	}
	line := state.LineOf(job)
	if d.abroad[line] == "" {
		d.abroad[line] = d.whyNotPulled(job)
	}
	if lack, never := strings.CutPrefix(here, state.CanNeverRun); never {
		here = state.NotRunning + "Only a peer can run it: " + lack
	}
	return here + d.abroad[line]
}

func (d *describer) whyNotPulled(job *pbs.Job) (text string) {
	sites := map[string][]string{}
	for _, peer := range d.view.Config().Peers {
		if !peer.Approved() || job.Spec.Site != "" && job.Spec.Site != peer.Name {
			continue
		}
		session := d.trade.lendingTo(peer.Name)
		if session == nil {
			session = &lending{lender: handover.NewLender(peer.Name)}
		}
		session.mu.Lock()
		why := session.lender.Why(d.view.State, job, d.now)
		session.mu.Unlock()
		sites[why] = append(sites[why], peer.Name)
	}
	for _, why := range slices.Sorted(maps.Keys(sites)) {
		text += "; peer " + strings.Join(sites[why], ", ") + ": " + why
	}
	return text
}

// warnOf is what qsub says of a job that may never start.
func warnOf(view store.View, job *pbs.Job) string {
	never, kept := view.NeverRuns(job), state.WhyAtHome(job.Spec)
	switch config := view.Config(); {
	case job.Spec.Site != "" && kept != "":
		return state.CanNeverRun + "it cannot go to " + job.Spec.Site + ", as " + kept
	case job.Spec.Site != "":
		return ""
	case never == "" || !config.Queue(job.Queue).PeerExport || !slices.ContainsFunc(config.Peers, (*pbs.Peer).Approved):
		return never
	case kept != "":
		return never + "; no peer may take it, as " + kept
	}
	return "Only a peer can run it: " + strings.TrimPrefix(never, state.CanNeverRun)
}

// awayComment is for a job that is lent.
func (d *describer) awayComment(job *pbs.Job) string {
	site := job.Run.Loan.Site
	text := "Job run at " + commentTime(job.Run.Started) + " on " + job.ExecVnode()
	if job.InTransit() {
		text = state.NotRunning + "Job is being handed to " + site
	}
	if stopped := whyStopped(job.Run); stopped != "" {
		text += "; " + stopped + ", which " + site + " has yet to confirm"
	}
	if d.trade.lendingTo(site) == nil {
		text += "; " + site + " is not connected, and may be running it"
	}
	return text
}
