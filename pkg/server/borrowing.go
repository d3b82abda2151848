package server

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
	"github.com/peerbatch/peerbatch/pkg/peer/handover"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// longestRedial bounds how late a host notices that a home is back.
const longestRedial = 500 * time.Millisecond

// borrowing is this cluster's side, as a host, of its sessions with one home.
type borrowing struct {
	site pbs.Site
	end  context.CancelFunc
	wake chan struct{}
	// samples has the latest of each guest's that home has not been sent. The trade's lock guards it.
	samples map[pbs.RunID]pbs.Sample
}

// tendBorrowings keeps a session with each approved peer. One that is drained,
// or has no users here, still has results to hear, and is told why it gets no room.
func (l *leader) tendBorrowings() {
	var sessions sync.WaitGroup
	defer sessions.Wait()
	for l.running.Err() == nil {
		settings, changed := l.peers.Settings()
		l.trade.locked(func() {
			maps.DeleteFunc(l.trade.borrowings, func(_ string, b *borrowing) bool {
				over := !settings.Config.PeerFor(b.site).Approved()
				if over {
					b.end()
				}
				return over
			})
			for _, peer := range settings.Config.Peers {
				if peer.Approved() && l.trade.borrowings[peer.Name] == nil {
					ctx, cancel := context.WithCancel(l.running)
					b := &borrowing{site: peer.Site, end: cancel, wake: make(chan struct{}, 1), samples: map[pbs.RunID]pbs.Sample{}}
					l.trade.borrowings[peer.Name] = b
					sessions.Go(func() { l.keepBorrowing(ctx, b) })
				}
			}
		})
		select {
		case <-changed:
		case <-l.running.Done():
		}
	}
}

func (l *leader) keepBorrowing(ctx context.Context, b *borrowing) {
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, longestRedial) {
		if stream, err := api.OpenSession[handover.FromHost, state.Orders](ctx, l.peers.Client(b.site.Name), api.PathSiteLoans); err == nil {
			began := time.Now()
			if err := l.borrow(ctx, b, stream); err != nil && ctx.Err() == nil {
				l.Log.Warn("cannot take jobs", "site", b.site.Name, "error", err)
			}
			if time.Since(began) > longestRedial {
				pause = time.Millisecond
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func (l *leader) borrow(ctx context.Context, b *borrowing, stream *api.Stream[handover.FromHost, state.Orders]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, stream.Close)
	messages, borrower := receiving(ctx, stream), handover.NewBorrower(b.site.Name)
	for stream.Backlog() < mostUnread {
		var spent time.Duration
		l.store.Read(func(view store.View) {
			began := time.Now()
			if message := borrower.Tell(view.State, l.trade.takeSamples(b), pbs.TimeOf(began)); message != nil {
				stream.Send(*message)
			}
			spent = time.Since(began)
		})
		makeWay(spent)
		select {
		case <-b.wake:
		case orders, open := <-messages:
			if !open {
				return nil
			}
			for len(messages) > 0 && orders.Light() {
				orders.Add(<-messages)
			}
			var excess error
			l.store.Read(func(view store.View) { excess = borrower.Screen(view.State, orders) })
			if err := cmp.Or(l.order(&state.Command{Hosting: l.vetOrders(b.site.Name, orders)}), excess); err != nil {
				return err
			}
		}
	}
	return errUnread
}

func (t *trade) sampled(guest *pbs.Guest, sample pbs.Sample) {
	if guest == nil {
		return
	}
	t.locked(func() {
		if b := t.borrowings[guest.Site]; b != nil {
			b.samples[sample.Run] = sample
			signal(b.wake)
		}
	})
}

func (t *trade) takeSamples(b *borrowing) (samples []pbs.Sample) {
	t.locked(func() {
		samples = slices.Collect(maps.Values(b.samples))
		clear(b.samples)
	})
	return samples
}

// vetOrders does for a home's loans what the state machine cannot, and keeps
// what is refused here out of the log.
func (l *leader) vetOrders(site string, orders *state.Orders) *state.Hosting {
	hosting := &state.Hosting{Site: site, Orders: *orders, Accounts: map[string]pbs.Caller{}, Unfit: map[pbs.RunID]string{}}
	hosting.Contents = map[pbs.Digest][]byte{}
	var config *pbs.Config
	l.store.Read(func(view store.View) { config = view.Config() })
	// A false digest would replace the script of a local job that has the true one.
	maps.DeleteFunc(orders.Contents, func(digest pbs.Digest, content []byte) bool { return pbs.DigestOf(content) != digest })
	for i, loan := range hosting.Loans {
		if why := cmp.Or(whyUnfit(loan.Spec, orders.Contents, config), l.lookUpGuest(hosting, config.Peer(site), loan.Spec)); why != "" {
			hosting.Unfit[loan.Run], hosting.Loans[i].Spec = why, nil
			continue
		}
		for _, digest := range []pbs.Digest{loan.Spec.Script, loan.Spec.Environment} {
			hosting.Contents[digest] = orders.Contents[digest]
		}
	}
	return hosting
}

func (l *leader) lookUpGuest(hosting *state.Hosting, peer *pbs.Peer, spec *pbs.Spec) (problem string) {
	if spec == nil {
		return ""
	}
	caller, err := l.localUser(peer, spec.Owner)
	switch {
	case err != nil:
		return pbs.AsError(err).Detail
	case !l.store.HasRoom(0):
		return "its disk is full"
	}
	hosting.Accounts[spec.Owner] = caller
	return ""
}

// localUser is who a peer's user is here.
func (l *leader) localUser(peer *pbs.Peer, theirs string) (caller pbs.Caller, err error) {
	ours, mapped := peer.LocalUser(theirs)
	if !mapped {
		return caller, pbs.ErrBadUser.Because("it has no account for user %.100s", theirs)
	}
	account, err := l.accounts.ByName(ours)
	if err != nil || account.UID == 0 {
		l.Log.Warn("a peer's user is mapped to an account that is missing or has user id 0", "site", peer.Name, "account", ours, "error", err)
		return caller, pbs.ErrBadUser.Because("the account that it has for user %.100s is missing, or is root's", theirs)
	}
	caller.User = ours
	for _, group := range account.Groups {
		caller.Groups = append(caller.Groups, group.Name)
	}
	return caller, nil
}

// whyUnfit holds a loan to the bounds of a submission.
func whyUnfit(spec *pbs.Spec, contents map[pbs.Digest][]byte, config *pbs.Config) string {
	if spec == nil || spec.Script != "" && contents[spec.Script] == nil || spec.Environment != "" && contents[spec.Environment] == nil {
		return "the job arrived incomplete"
	}
	for _, label := range []string{spec.Name, spec.FileStem, spec.Owner, spec.Host, spec.Account, spec.Project, spec.SubmitQueue, spec.SiteQueue} {
		if len(label) > pbs.MaxPathBytes || strings.ContainsFunc(label, unicode.IsControl) {
			return "one of the job's names is too long, or has a control character"
		}
	}
	if !slices.Contains([]string{"", "oe", "eo"}, spec.Join) || len(spec.Landmarks) > pbs.MaxLandmarks || spec.Umask != nil && *spec.Umask&^0o777 != 0 {
		return "the job's output is not described as qsub would"
	}
	if request.IsFlexible(spec.Asked) {
		return "its shape has not been chosen"
	}
	if len(spec.Asked) > jobattr.MaxSettings {
		return "the job asks for too many resources"
	}
	submission := &api.Submission{WorkDir: spec.WorkDir, Script: contents[spec.Script], Environment: contents[spec.Environment], Program: spec.Program, ScriptArguments: spec.ScriptArguments}
	if err := checkBounds(submission, config); err != nil {
		return pbs.AsError(err).Detail
	}
	return ""
}
