// Package mom is the node's agent. It keeps the session with the leader, passes
// on this host's commands, looks users up, and turns orders into plans for the
// supervisor. It keeps nothing about jobs, so it can be killed at any moment.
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
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/mom/contain"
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

type agent struct {
	dir, program string
	lock         *supervisor.Lock
	// commands is how this host's commands, and its jobs', reach the agent.
	commands  api.Conf
	servers   *servers
	node      launch.Node
	resources pbs.Resources
	accounts  trust.Accounts
	condition condition
	settings  conf.Mom
	yielder   yielder
}

var errShutdown = errors.New("the server ordered a shutdown")

// Run serves the node of that folder until ctx ends or the server orders a
// shutdown. Its jobs go on.
func Run(ctx context.Context, dir string) error {
	a, err := newAgent(dir)
	if err != nil {
		return err
	}
	if a.lock, err = claimFolder(a.dir); err != nil {
		return err
	}
	defer a.lock.Release()
	web, err := a.serveCommands()
	if err != nil {
		return err
	}
	defer web.Close()
	defer a.servers.relay.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	a.servers.start(ctx)
	role := a.servers.identity.Holder().Role
	slog.Info("mom started", "node", a.node.Name, "role", role, "cluster", a.commands.Server)
	if role == pbs.LoginHost {
		a.attendOnly(ctx)
	} else if err := a.runJobs(ctx); err != nil {
		return err
	}
	slog.Info("mom stopped")
	return nil
}

func (a *agent) runJobs(ctx context.Context) error {
	if err := contain.Publish(a.dir, a.settings, a.resources); err != nil {
		return err
	}
	if err := a.watchSite(ctx); err != nil {
		return err
	}
	go a.watchSpeed(ctx)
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
	return nil
}

func newAgent(dir string) (*agent, error) {
	settings, err := conf.ReadMom(dir)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(settings.Scratch); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("jobs' TMPDIRs go in %s, which is not a folder: create it, or set tmpdir in pbsmom.toml", settings.Scratch)
	}
	if dir, err = conf.OwnFolder(dir); err != nil {
		return nil, err
	}
	if err := checkHome(dir); err != nil {
		return nil, err
	}
	identity, identityErr := trust.LoadIdentity(dir)
	program, programErr := os.Executable()
	host, hostErr := os.Hostname()
	groups, groupsErr := os.Getgroups()
	resources, hardwareErr := offered(settings)
	if err := errors.Join(identityErr, programErr, hostErr, groupsErr, hardwareErr); err != nil {
		return nil, err
	}
	a := &agent{dir: dir, program: program, commands: conf.ForCommands(dir, identity.Cluster()), resources: resources, settings: settings}
	a.node = launch.Node{
		Name: identity.Holder().Name, Host: host, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()),
		Commands: filepath.Dir(program), ConfFile: a.commands.Path, Scratch: settings.Scratch,
		Site: settings.WithDefaults(),
	}
	for _, gid := range groups {
		a.node.Groups = append(a.node.Groups, uint32(gid))
	}
	a.servers, err = newServers(dir, identity, settings.Servers)
	a.servers.porter.Conf, a.servers.porter.Accounts = a.commands.Path, &a.accounts
	return a, err
}

func claimFolder(dir string) (*supervisor.Lock, error) {
	for began := time.Now(); ; time.Sleep(longestPause / 10) {
		if lock, err := supervisor.TakeLock(filepath.Join(dir, "mom.lock")); !errors.Is(err, supervisor.ErrLocked) {
			return lock, err
		}
		if time.Since(began) > lockPatience {
			return nil, fmt.Errorf("another pbsmom is using %s: stop it, or give this one another --dir", dir)
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
