// Package server is pbsserver: the API's handlers, and the leader's duties of
// sending runs to nodes, changes to the scheduler, and mail.
package server

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mail"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// Options configure a server.
type Options struct {
	// Dir holds the server's files, and ID is its name among the cluster's servers.
	Dir, ID string
	Conf    api.Conf
	// AllowRoot lets root submit jobs to a new cluster.
	AllowRoot bool
	Log       *slog.Logger
}

// ErrTerminated is what Run returns after qterm.
var ErrTerminated = errors.New("stopped by qterm")

// drainTime is how long requests under way get to finish at a stop.
const drainTime = 5 * time.Second

type server struct {
	Options
	host     string
	store    *store.Store
	accounts trust.Accounts
	mailer   *mail.Sender
	// leading is false while the log is replayed, which must send nothing.
	leading atomic.Bool

	// Their locks are taken after the store's, never before.
	nodes     nodeSessions
	scheduler schedulerSession
	usage     usageTable
	waiters   waiters
	alarm     alarm

	// running ends when the server is to stop; work waits for what then winds down.
	running context.Context
	stop    context.CancelCauseFunc
	work    sync.WaitGroup
}

// Run serves until the context ends or a manager runs qterm.
func Run(ctx context.Context, options Options) (err error) {
	s := &server{Options: options, mailer: mail.NewSender(options.Log), alarm: newAlarm()}
	defer s.mailer.Close()
	s.running, s.stop = context.WithCancelCause(ctx)
	defer s.stop(nil)
	if s.host, err = os.Hostname(); err != nil {
		return err
	}
	s.store, err = store.Open(store.Options{Dir: s.Dir, ID: s.ID, Log: s.Log, Observe: s.observe, Fatal: s.fatal})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.store.Close()) }()
	if err := s.lead(); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	return s.serve()
}

func (s *server) fatal(err error) {
	s.Log.Error("stopping; every acknowledged change is in the log", "error", err)
	os.Exit(1)
}

func (s *server) lead() error {
	if err := s.store.Lead(s.running); err != nil {
		return err
	}
	s.leading.Store(true)
	config := pbs.NewConfig(s.Conf.Server)
	if s.AllowRoot {
		config.Server.Roots = pbs.AccessList{"root"}
	}
	_, err := s.store.Apply(s.running, &state.Command{Lead: &state.Lead{Config: config}})
	return err
}

func (s *server) serve() error {
	// Only root can run other users' jobs, so only root's server lets them in.
	mode := fs.FileMode(0o600)
	if os.Getuid() == 0 {
		mode = 0o666
	}
	listener, err := api.Listen(s.Conf.Socket, mode)
	if err != nil {
		return err
	}
	web := &http.Server{
		Handler:           s.routes(),
		ConnContext:       withConn,
		ReadHeaderTimeout: time.Minute,
		IdleTimeout:       time.Minute,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	s.work.Go(func() { s.stop(web.Serve(listener)) })
	s.work.Go(s.keepTime)
	s.Log.Info("serving", "cluster", s.Conf.Server, "socket", s.Conf.Socket)

	<-s.running.Done()
	cause := context.Cause(s.running)
	if errors.Is(cause, ErrTerminated) {
		// Commands wait for a server whose socket is still there.
		cause = errors.Join(cause, os.Remove(s.Conf.Socket))
	} else if errors.Is(cause, context.Canceled) {
		cause = nil
	}
	draining, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	if web.Shutdown(draining) != nil {
		cause = errors.Join(cause, web.Close())
	}
	s.work.Wait()
	return cause
}

// observe does what a command's changes call for. It runs under the store's
// lock, so everything that it sends leaves in the order of the log.
func (s *server) observe(view store.View, changes *state.Changes) {
	if !s.leading.Load() {
		return
	}
	s.nodes.follow(view, changes)
	s.scheduler.follow(changes)
	s.usage.follow(changes)
	s.waiters.follow(changes)
	s.alarm.set(view.NextDue())
	s.mailer.Notify(view.Config(), changes.Events)
}
