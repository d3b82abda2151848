// Package mom is the node's agent. It keeps the session with the server, looks
// users up, and turns orders into plans for the supervisor. It has no state of
// its own, so it can be killed at any moment.
package mom

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// SuperviseCommand and a folder are the arguments with which this program
// must call supervisor.Run.
const SuperviseCommand = "supervise"

const (
	longestPause = 100 * time.Millisecond
	// lockPatience outlasts the exit of a mom that has just been killed.
	lockPatience = 2 * time.Second
)

// Options are a mom's settings.
type Options struct {
	// Dir is the node's own folder, and Scratch where jobs' TMPDIRs go.
	Dir, Scratch string
	Name         string
	ConfFile     string
	Resources    pbs.Resources
}

type agent struct {
	dir, program string
	lock         *supervisor.Lock
	client       *api.Client
	node         launch.Node
	resources    pbs.Resources
	accounts     trust.Accounts
}

var errShutdown = errors.New("the server ordered a shutdown")

// Run serves the node until ctx ends or the server orders a shutdown. Its jobs go on.
func Run(ctx context.Context, options Options) error {
	a, err := newAgent(options)
	if err != nil {
		return err
	}
	if err := a.claimFolder(); err != nil {
		return err
	}
	defer a.lock.Release()
	slog.Info("mom started", "node", a.node.Name, "server", a.client.Server)
	// Each session with the server has a connection to the supervisor of its
	// own, so an order of an earlier session cannot arrive after the Hello.
	// The old one stays open meanwhile, or an idle supervisor would exit.
	var current *attachment
	defer func() { current.close() }()
	for ctx.Err() == nil {
		began := time.Now()
		next, err := a.attach(ctx)
		current.close()
		if current = next; err == nil {
			err = a.serve(ctx, current)
		}
		if errors.Is(err, errShutdown) || ctx.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		pause(ctx, longestPause-time.Since(began))
	}
	slog.Info("mom stopped")
	return nil
}

func newAgent(options Options) (*agent, error) {
	dir, dirErr := filepath.Abs(options.Dir)
	scratch, scratchErr := filepath.Abs(options.Scratch)
	confFile, confErr := filepath.Abs(options.ConfFile)
	program, programErr := os.Executable()
	host, hostErr := os.Hostname()
	groups, groupsErr := os.Getgroups()
	if err := errors.Join(dirErr, scratchErr, confErr, programErr, hostErr, groupsErr, pbs.CheckHostName(options.Name)); err != nil {
		return nil, err
	}
	if info, err := os.Stat(scratch); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("jobs' TMPDIRs go in %s, which is not a folder: create it, or name another with --tmpdir", scratch)
	}
	conf, err := api.ReadConf(confFile)
	if err != nil {
		return nil, err
	}
	a := &agent{dir: dir, program: program, client: &api.Client{Conf: conf}, resources: options.Resources, node: launch.Node{
		Name: options.Name, Host: host, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()),
		Commands: filepath.Dir(program), ConfFile: confFile, Scratch: scratch,
	}}
	for _, gid := range groups {
		a.node.Groups = append(a.node.Groups, uint32(gid))
	}
	return a, nil
}

func (a *agent) claimFolder() (err error) {
	if err := os.MkdirAll(a.dir, 0o755); err != nil {
		return err
	}
	for began := time.Now(); ; time.Sleep(longestPause / 10) {
		if a.lock, err = supervisor.TakeLock(filepath.Join(a.dir, "mom.lock")); !errors.Is(err, supervisor.ErrLocked) {
			break
		}
		if time.Since(began) > lockPatience {
			return fmt.Errorf("another pbsmom is using %s: stop it, or give this one another --dir", a.dir)
		}
	}
	if err != nil || a.node.UID != 0 {
		return err
	}
	// Users must be able to reach their scripts.
	info, err := os.Stat(a.dir)
	if err != nil {
		return err
	}
	return os.Chmod(a.dir, info.Mode()|0o011)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
