package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// findPeerbatch copies the programs, since the user may not reach the checkout
// and a build may replace them during the run.
func findPeerbatch(built, scratch string) (system, error) {
	if _, err := os.Stat(filepath.Join(built, "pbsserver")); err != nil {
		return system{}, fmt.Errorf("--bin %s: %w; run \"make build\" first", built, err)
	}
	bin := filepath.Join(scratch, "bin")
	defer syscall.Umask(syscall.Umask(0o022))
	if err := os.CopyFS(bin, os.DirFS(built)); err != nil {
		return system{}, err
	}
	return system{name: "peerbatch", create: func(dir string, shape shape) (cluster, error) {
		return &peerbatch{bin: bin, dir: dir, slots: shape.slots, servers: max(shape.servers, 1)}, nil
	}}, nil
}

// peerbatch is a "pbsserver local" with default settings.
type peerbatch struct {
	bin, dir string
	// name is the cluster's, if not the default.
	name    string
	slots   int
	servers int
	// mem is the memory that the node offers, if not all.
	mem   string
	local *daemon
}

func (p *peerbatch) program(name string) string { return filepath.Join(p.bin, name) }
func (p *peerbatch) path(name string) string    { return filepath.Join(p.dir, name) }

func (p *peerbatch) environment() []string { return []string{"PBS_CONF_FILE=" + p.path("pbs.conf")} }

func (p *peerbatch) submitCommand(j job) []string {
	command := []string{p.program("qsub"), "-o", os.DevNull, "-e", os.DevNull}
	if j.tasks > 0 {
		command = append(command, "-J", fmt.Sprintf("1-%d", j.tasks))
	}
	switch {
	case j.held:
		// The script itself is sent and stored, as sbatch does.
		return append(command, "-h", j.script)
	case j.loginShell:
		// The user may have no login shell of their own.
		return append(command, "-S", "/bin/bash", j.script)
	default:
		return append(command, "--", "/bin/sh", j.script)
	}
}

func (p *peerbatch) listCommand() []string { return []string{p.program("qstat")} }

func (p *peerbatch) fullListCommand() []string { return append(p.listCommand(), "-f") }

func (p *peerbatch) statusCommand(number jobNumber) []string {
	return append(p.listCommand(), strconv.Itoa(int(number)))
}

func (p *peerbatch) start(ctx context.Context) error {
	if err := p.startServer(ctx); err != nil {
		return err
	}
	return p.local.await(ctx, "takes jobs", func() bool { return exists(p.path("env")) })
}

// startServer starts the scheduler and the node as well. Leaving a dead server
// to "pbsserver local" would time the pause that it makes first.
func (p *peerbatch) startServer(ctx context.Context) (err error) {
	command := []string{p.program("pbsserver"), "local", "--dir", p.dir, "--ncpus", strconv.Itoa(p.slots), "--servers", strconv.Itoa(p.servers)}
	if p.name != "" {
		command = append(command, "--name", p.name)
	}
	if p.mem != "" {
		command = append(command, "--mem", p.mem)
	}
	p.local, err = startDaemon(account{}, p.dir, nil, command...)
	if err != nil {
		return err
	}
	return p.local.awaitListening(ctx, func() (net.Conn, error) {
		conf, err := api.ReadConf(p.path("pbs.conf"))
		if err != nil {
			return nil, err
		}
		return api.Dial(ctx, conf.Socket)
	})
}

func (p *peerbatch) stopServer() error { return p.local.stop(syscall.SIGTERM) }

func (p *peerbatch) killServer() error {
	pid, err := p.pid("server1")
	if err != nil {
		return err
	}
	return errors.Join(syscall.Kill(pid, syscall.SIGKILL), p.stopServer())
}

func (p *peerbatch) serverPIDs() ([]int, error) {
	server, serverErr := p.pid("server1")
	scheduler, schedulerErr := p.pid("sched1")
	return []int{server, scheduler}, errors.Join(serverErr, schedulerErr)
}

// awaitLeader returns the leader and its scheduler, once all servers are in step.
func (p *peerbatch) awaitLeader(ctx context.Context) ([]int, error) {
	conf, err := api.ReadConf(p.path("pbs.conf"))
	if err != nil {
		return nil, err
	}
	var leader string
	err = poll(ctx, "the servers are in step", func() (bool, error) {
		members, err := (&api.Client{Conf: conf}).Members(ctx)
		if err != nil {
			return false, err
		}
		for _, server := range members.Servers {
			if server.Standing == pbs.Leader {
				leader = server.Name
			} else if server.Standing != pbs.Follower || server.Applied != members.Servers[0].Applied {
				return false, nil
			}
		}
		return true, nil
	})
	server, serverErr := p.pid(leader)
	scheduler, schedulerErr := p.pid(strings.Replace(leader, "server", "sched", 1))
	return []int{server, scheduler}, errors.Join(err, serverErr, schedulerErr)
}

func (p *peerbatch) pid(daemon string) (int, error) {
	content, err := os.ReadFile(filepath.Join(p.dir, daemon, "pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(content)))
}

func (p *peerbatch) close() error {
	if err := p.stopServer(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), stopPatience)
	defer cancel()
	// The supervisor outlives the cluster until its last job has ended.
	return poll(ctx, "the node's supervisor has ended", func() (bool, error) {
		return !exists(p.path("mom1/supervisor.pid")), nil
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
