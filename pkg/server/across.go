package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// Files and signals pass between a lent job and its home as they do within a
// cluster. A helper waits at its own site's leader, and the other site's leader
// carries its caller's connection there over the link.
const (
	// siteMeeting starts the name of the only meetings that another site may come to.
	siteMeeting = api.OpenMeeting + "site:"
	// farMeeting starts the name by which a caller knows one: far:SITE:NAME.
	farMeeting = "far:"
)

// appointAt has another site start a helper, by one of the api's calls.
func appointAt[Request any](
	l *leader, w http.ResponseWriter, r *http.Request, site, path string, request Request,
	call func(context.Context, *api.Client, string, Request) (*api.Appointment, error),
) error {
	ctx, cancel := context.WithTimeout(r.Context(), 2*errandPatience)
	defer cancel()
	appointment, err := call(ctx, l.peers.Client(site), path, request)
	if err != nil {
		return err
	}
	if pbs.CheckHostName(appointment.Host) != nil {
		appointment.Host = "a host"
	}
	link.Respond(w, http.StatusOK, api.Appointment{Meeting: api.Meeting(farMeeting+site+":") + appointment.Meeting, Host: pbs.NodeAt(appointment.Host, site)})
	return nil
}

// carryMeeting answers only once the other site has, so that the time in which
// that is out of reach does not count as waiting alone.
func (l *leader) carryMeeting(w http.ResponseWriter, r *http.Request, far string) error {
	site, meeting, _ := strings.Cut(far, ":")
	there, err := l.peers.Client(site).Upgrade(r.Context(), api.PathSiteMeeting, http.Header{api.MeetingHeader: {meeting}, api.SideHeader: {string(api.Caller)}})
	if err != nil {
		return link.TurnAway("%v", fromPeer(err))
	}
	defer there.Close()
	here, err := api.AcceptUpgrade(w, r)
	if err != nil {
		return pbs.ErrInvalidRequest.Because("%v", err)
	}
	defer here.Close()
	defer context.AfterFunc(r.Context(), func() { _ = here.Close() })()
	go func() {
		_, _ = io.Copy(here, there) // the two ends know what has arrived
		_ = here.Close()
	}()
	_, _ = io.Copy(there, here) // likewise
	return nil
}

func (l *leader) serveSiteMeeting(c *peerCall) error {
	if !strings.HasPrefix(c.Header.Get(api.MeetingHeader), siteMeeting) || api.Side(c.Header.Get(api.SideHeader)) != api.Caller {
		return pbs.ErrUnauthorized.Because("another site may come only to a meeting that was made for it")
	}
	return l.serveMeeting(c.w, c.Request, "")
}

// exchangeForGuest waits out a partition once the job has ended, at no cost to
// this cluster. One that has yet to start holds its room, and soon goes back.
func (l *leader) exchangeForGuest(w http.ResponseWriter, r *http.Request, job *pbs.Job, ended bool) error {
	if ended && state.MayVacate(job) {
		if err := l.order(&state.Command{Hosting: &state.Hosting{Vacate: job.Run.ID}}); err != nil {
			return err
		}
	}
	site := job.Guest.Site
	var peer *pbs.Peer
	if l.store.Read(func(view store.View) { peer = view.Config().Peer(site) }); !peer.Approved() {
		return pbs.ErrUnauthorized.Because("site %s is no longer a peer", site)
	}
	err := appointAt(l, w, r, site, api.PathSiteExchange, api.ExchangeRequest{Run: job.Guest.Run}, api.CallOnce)
	_, down := errors.AsType[*api.Unreachable](err)
	waited := pbs.TimeOf(time.Now()).Since(job.Run.Started)
	if down && (ended || waited.Std() < absencePatience && waited < job.Spec.Request.Longest()) {
		return link.TurnAway("%v", fromPeer(err))
	}
	return fromPeer(err)
}

// serveSiteExchange takes every path from the job's record, and only while the site has the run.
func (l *leader) serveSiteExchange(c *peerCall) error {
	request, err := decodeBody[api.ExchangeRequest](c.w, c.Request, keptNoteBytes)
	if err != nil {
		return err
	}
	if err := l.confirm(c.Context()); err != nil {
		return err
	}
	var files jobFiles
	l.store.Read(func(view store.View) {
		if job := view.Lent(c.peer.Name)[request.Run]; job != nil {
			files = filesOf(view, job)
		}
	})
	if files.Job == nil {
		return pbs.ErrUnauthorized.Because("run %d is not lent to %s", request.Run, c.peer.Name)
	}
	errand := files.errand()
	errand.Meeting, errand.Exchange = siteMeeting, files.exchange()
	errand.Exchange.Append = errand.Exchange.Append || files.InTransit() && files.RunCount > 0
	return l.appoint(c.w, c.Request, files.Spec.Via, errand, true)
}

// askHost is qpeek or qfetch for files at another site.
func (l *leader) askHost(c *call, site string, errand api.GuestErrand) error {
	if settings, _ := l.peers.Settings(); !settings.Config.Peer(site).Approved() {
		return pbs.ErrUnavailable.Because("site %.128s is not a peer", site)
	}
	return fromPeer(appointAt(l, c.w, c.Request, site, api.PathSiteErrand, errand, api.Call))
}

// checkFetchAway needs the job's record, since several users may share an account, and so a spool, there.
func (l *leader) checkFetchAway(caller pbs.Caller, ref pbs.Ref) (err error) {
	l.store.Read(func(view store.View) {
		if job, unknown := view.Find(ref, caller.Host); unknown != nil {
			err = pbs.ErrUnknownJob.Because("only the admin of the other site can reach the files of a job that has left the history")
		} else if !caller.Owns(job.Spec) {
			err = pbs.ErrUnauthorized.Because("only its owner may fetch a job's files")
		}
	})
	return err
}

// serveSiteErrand shows a site only the output of its own jobs.
func (l *leader) serveSiteErrand(c *peerCall) error {
	request, err := decodeBody[api.GuestErrand](c.w, c.Request, 2*keptNoteBytes)
	if err != nil {
		return err
	}
	if request.Run == 0 {
		caller, err := l.localUser(c.peer, request.Owner)
		if err != nil {
			return err
		}
		errand := &api.Errand{Meeting: siteMeeting, User: caller.User, Job: request.Job, Site: c.peer.Name, Fetch: l.fetchFrom(request.Node)}
		return l.appoint(c.w, c.Request, pbs.HostRef{Name: request.Node, Role: pbs.ComputeHost}, errand, false)
	}
	var files jobFiles
	l.store.Read(func(view store.View) {
		if job := view.Guests(c.peer.Name)[request.Run]; job != nil {
			files = filesOf(view, job)
		}
	})
	if files.Job == nil || request.Stream != pbs.Stdout && request.Stream != pbs.Stderr {
		return link.TurnAway("the job is not running there at present")
	}
	errand := files.errand()
	errand.Meeting, errand.Peek = siteMeeting, files.peek(request.Stream, request.Follow)
	return l.appoint(c.w, c.Request, pbs.HostRef{Name: files.Run.Node(), Role: pbs.ComputeHost}, errand, false)
}

// deliverAway is nodeSessions.deliver for a job that is lent.
func (l *leader) deliverAway(ctx context.Context, site string, delivery api.Delivery) <-chan string {
	answer := make(chan string, 1)
	go func() {
		delivered, err := api.Call[api.Delivered](ctx, l.peers.Client(site), api.PathSiteDelivery, delivery)
		if err != nil {
			answer <- pbs.Hearsay(err.Error())
		} else {
			answer <- pbs.Excerpt(pbs.Hearsay(delivered.Problem))
		}
	}()
	return answer
}

// takeSiteDelivery passes on a signal or a message, and nothing else that a Delivery can hold.
func (l *leader) takeSiteDelivery(c *peerCall, said *api.Delivery) (*api.Delivered, error) {
	if (said.Signal == nil) == (said.Message == nil) || len(said.ID) > 4*maxRequestIDLength || said.Message != nil && len(said.Message.Text) > maxMessageBytes {
		return nil, pbs.ErrInvalidRequest.Because("a delivery is one signal, or one message of at most %d bytes", maxMessageBytes)
	}
	var node string
	var answer <-chan string
	l.store.Read(func(view store.View) {
		if job := view.Guests(c.peer.Name)[said.Run]; job != nil {
			node = job.Run.Node()
			answer = l.nodes.deliver(node, &api.Delivery{ID: c.peer.Name + ":" + said.ID, Run: job.Run.ID, Signal: said.Signal, Message: said.Message})
		}
	})
	if answer == nil {
		return &api.Delivered{Problem: "the job is not running there"}, nil
	}
	return &api.Delivered{}, awaitDelivery(c.Context(), node, answer)
}
