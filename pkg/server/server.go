// Package server is pbsserver. Every server keeps a replica of the cluster and
// takes its host's commands. The one that leads answers them all, and sends
// runs to nodes, changes to the scheduler, and mail.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/files/porter"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/mail"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// Options configure a server.
type Options struct {
	// Dir is the folder that Init, Join or Restore has set up.
	Dir string
	Log *slog.Logger
	// Level stands in for state.Level, to try out a cluster of mixed releases.
	Level int
}

// What Run returns when the server should not be started again.
var (
	ErrTerminated = errors.New("stopped by qterm")
	ErrExpelled   = errors.New("this server no longer belongs to the cluster: to add it again, move its folder away and run pbsserver join")
)

// drainTime is how long requests under way get to finish at a stop.
const drainTime = 5 * time.Second

type server struct {
	Options
	*folder
	host     string
	store    *store.Store
	relay    *link.Relay
	accounts trust.Accounts
	porter   porter.Porter
	mailer   *mail.Sender
	visitors visitors
	// leader is set while this server leads and has applied all of its log. The
	// relay's route names this server once it is ready for requests.
	leader atomic.Pointer[leader]

	// stop ends Run.
	stop context.CancelCauseFunc
}

// Run serves until the context ends, a manager runs qterm, or the server is removed.
func Run(ctx context.Context, options Options) (err error) {
	options.Level = cmp.Or(options.Level, state.Level)
	s := &server{Options: options, mailer: mail.NewSender(options.Log)}
	defer s.mailer.Close()
	ctx, s.stop = context.WithCancelCause(ctx)
	defer s.stop(nil)
	if s.folder, err = openFolder(options.Dir); err != nil {
		return err
	}
	if s.host, err = os.Hostname(); err != nil {
		return err
	}
	if err := s.renewCertificate(); err != nil {
		s.Log.Error("cannot save the renewed certificate", "error", err)
	}
	s.relay = link.NewRelay(s.identity.ClientConfig())
	s.store, err = store.Open(store.Options{Dir: s.dir, Self: s.self, Level: s.Level, Log: s.Log, Dial: s.dialRaft, Observe: s.observe, Fatal: s.fatal})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.store.Close()) }()
	// The others would never call it, and a copy of a folder would vote a second time.
	if known := s.store.KnownAddress(); known != "" && known != s.self.Address {
		return fmt.Errorf("%s/pbsserver.toml has the address %s, but server %s joined at %s: put that back or, to move or add a server, use pbsserver join with an empty folder", s.dir, s.self.Address, s.self.Name, known)
	}
	s.store.Read(s.checkExpulsion)
	return s.serve(ctx)
}

func (s *server) fatal(err error) {
	s.Log.Error("stopping; every acknowledged change is in the log", "error", err)
	os.Exit(1)
}

func (s *server) serve(ctx context.Context) error {
	hosts, err := link.Listen(context.Background(), s.settings.Listen, s.identity.ServerConfig())
	if err != nil {
		return fmt.Errorf("%w: stop what uses that port, or set listen in %s/pbsserver.toml. If the address is wrong, a cluster's only server may change it there; any other needs pbsserver remove --server %s, and to join again with an empty folder", err, s.dir, s.self.Name)
	}
	defer hosts.Close()
	commands := conf.ForCommands(s.dir, s.identity.Cluster())
	s.porter.Conf, s.porter.Accounts = commands.Path, &s.accounts
	if err := conf.WriteForCommands(commands); err != nil {
		return err
	}
	users, err := link.ListenForCommands(commands.Socket)
	if err != nil {
		return err
	}
	// These outlast ctx, so that the lead can be handed over first.
	running, halt := context.WithCancel(context.Background())
	defer halt()
	var work sync.WaitGroup
	webs := map[net.Listener]*http.Server{
		hosts: link.NewServer(refusing(s.serveHost), s.Log), users: link.NewServer(refusing(s.serveUser), s.Log),
	}
	for listener, web := range webs {
		work.Go(func() { s.stop(web.Serve(listener)) })
	}
	work.Go(func() { s.followElections(running) })
	work.Go(func() { s.keepCertificate(running) })
	s.Log.Info("serving", "cluster", commands.Server, "server", s.self.Name, "address", s.self.Address, "socket", commands.Socket)

	<-ctx.Done()
	cause := context.Cause(ctx)
	s.Log.Info("stopping", "cause", cause)
	if errors.Is(cause, ErrTerminated) || errors.Is(cause, ErrExpelled) {
		// Commands wait for a server whose socket is still there.
		cause = errors.Join(cause, os.Remove(commands.Socket))
	} else if errors.Is(cause, context.Canceled) {
		cause = nil
	}
	if l := s.leader.Load(); l != nil {
		l.handOver()
	}
	halt()
	s.relay.Close()
	draining, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	for _, web := range webs {
		work.Go(func() {
			if web.Shutdown(draining) != nil {
				_ = web.Close() // the clients that it cuts off try again
			}
		})
	}
	work.Wait()
	return cause
}

func refusing(handle func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := handle(w, r); err != nil {
			link.Refuse(w, err)
		}
	})
}

// observe runs under the store's lock, so everything that it sends leaves in
// the order of the log.
func (s *server) observe(view store.View, changes *state.Changes) {
	if changes.Roster != nil || changes.Members != nil {
		s.visitors.follow(view, changes)
		s.checkExpulsion(view)
	}
	if l := s.leader.Load(); l != nil {
		l.observe(view, changes)
	}
}

// status is this server's account of itself.
func (s *server) status() pbs.ServerStatus {
	status := pbs.ServerStatus{Name: s.self.Name, Address: s.self.Address, Version: pbs.Version, Level: s.Level, DiskFull: !s.store.HasRoom(0)}
	status.Applied, status.Stored = s.store.Progress()
	switch standing := s.store.Standing(); {
	case standing.Leads:
		status.Standing = pbs.Leader
	case standing.Campaigns:
		status.Standing = pbs.Candidate
	case standing.Votes:
		status.Standing = pbs.Follower
	default:
		status.Standing = pbs.Joining
	}
	return status
}

func (s *server) compact() (*api.Compacted, error) {
	before := s.store.Size()
	err := s.store.Compact()
	return &api.Compacted{Before: before, After: s.store.Size()}, err
}
