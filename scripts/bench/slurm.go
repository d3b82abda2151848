package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// slurm is munged, slurmctld and one slurmd, with all their files in one folder.
type slurm struct {
	conf slurmConf
	// owner runs the controller.
	owner                   account
	munge, controller, node *daemon
	// serving is true while the controller can be asked about jobs.
	serving bool
}

func (s *slurm) environment() []string { return []string{"SLURM_CONF=" + s.path("slurm.conf")} }

func (s *slurm) submitCommand(j job) []string {
	command := []string{sbatch, "--parsable", "-o", os.DevNull, "-e", os.DevNull}
	if j.tasks > 0 {
		command = append(command, fmt.Sprintf("--array=1-%d", j.tasks))
	}
	if j.held {
		command = append(command, "--hold")
	}
	return append(command, j.script)
}

func (s *slurm) listCommand() []string { return []string{squeue} }

func (s *slurm) fullListCommand() []string { return []string{scontrol, "show", "job"} }

func (s *slurm) statusCommand(number jobNumber) []string {
	return []string{squeue, "-j", strconv.Itoa(int(number))}
}

// administer runs a command as root.
func (s *slurm) administer(ctx context.Context, command ...string) (string, error) {
	return account{}.run(ctx, s.conf.Dir, s.environment(), command...)
}

func (s *slurm) start(ctx context.Context) (err error) {
	if err := s.startMunge(ctx); err != nil {
		return err
	}
	if err := s.startServer(ctx); err != nil {
		return err
	}
	if s.node, err = startDaemon(account{}, s.conf.Dir, s.environment(), slurmd, "-D"); err != nil {
		return err
	}
	return s.node.await(ctx, "is idle", func() bool {
		state, err := s.administer(ctx, sinfo, "-h", "-o", "%t")
		return err == nil && strings.TrimSpace(state) == "idle"
	})
}

func (s *slurm) startMunge(ctx context.Context) (err error) {
	key, socket := s.path("munge/key"), s.path("munge/sock")
	if _, err := s.administer(ctx, mungekey, "-c", "-k", key); err != nil {
		return err
	}
	s.munge, err = startDaemon(account{}, s.conf.Dir, nil, munged, "--foreground", "--num-threads=10", "--key-file="+key, "--socket="+socket,
		"--pid-file="+s.path("munge/pid"), "--log-file="+s.path("munge/log"), "--seed-file="+s.path("munge/seed"))
	if err != nil {
		return err
	}
	return s.munge.awaitListening(ctx, func() (net.Conn, error) { return net.Dial("unix", socket) })
}

func (s *slurm) startServer(ctx context.Context) (err error) {
	// Without -i it refuses to start where a state file is missing.
	if s.controller, err = startDaemon(s.owner, s.conf.Dir, s.environment(), slurmctld, "-D", "-i"); err != nil {
		return err
	}
	// It opens its ports in order, and a command may pick any of them.
	last := netip.AddrPortFrom(s.conf.Address, s.conf.LastPort).String()
	err = s.controller.awaitListening(ctx, func() (net.Conn, error) { return net.Dial("tcp", last) })
	s.serving = err == nil
	return err
}

func (s *slurm) stopServer() error { return s.signalServer(syscall.SIGTERM) }
func (s *slurm) killServer() error { return s.signalServer(syscall.SIGKILL) }

func (s *slurm) signalServer(signal syscall.Signal) error {
	s.serving = false
	return s.controller.stop(signal)
}

func (s *slurm) serverPIDs() ([]int, error) { return []int{s.controller.process.Pid}, nil }

func (s *slurm) close() error {
	return errors.Join(s.drain(), s.stopServer(), s.node.stop(syscall.SIGTERM), s.munge.stop(syscall.SIGTERM))
}

// drain lets the running jobs end and starts no more. Each has a slurmstepd,
// which would otherwise stay behind, trying to reach the controller.
func (s *slurm) drain() error {
	if !s.serving {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), stopPatience)
	defer cancel()
	if _, err := s.administer(ctx, scontrol, "update", "PartitionName=p", "State=DOWN"); err != nil {
		return err
	}
	return poll(ctx, "the running jobs have ended", func() (bool, error) {
		active, err := s.administer(ctx, squeue, "-h", "-t", "CONFIGURING,RUNNING,COMPLETING")
		return active == "", err
	})
}
