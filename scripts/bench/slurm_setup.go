package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"text/template"
)

// Where Debian puts Slurm and munge.
const (
	mungekey  = "/usr/sbin/mungekey"
	munged    = "/usr/sbin/munged"
	slurmctld = "/usr/sbin/slurmctld"
	slurmd    = "/usr/sbin/slurmd"
	sbatch    = "/usr/bin/sbatch"
	scontrol  = "/usr/bin/scontrol"
	sinfo     = "/usr/bin/sinfo"
	squeue    = "/usr/bin/squeue"
)

const controllerPorts = 4

//go:embed slurm.conf.tmpl
var slurmConfTemplate string

// slurmConf fills in slurm.conf.tmpl.
type slurmConf struct {
	Dir, Host                     string
	Address                       netip.Addr
	FirstPort, LastPort, NodePort uint16
	Slots, MaxJobs, MaxArraySize  int
}

// findSlurm says why, if Slurm cannot be measured here.
func findSlurm(ctx context.Context) (system, error) {
	for _, program := range []string{mungekey, munged, slurmctld, slurmd, sbatch, scontrol, sinfo, squeue} {
		if !exists(program) {
			return system{}, fmt.Errorf("there is no %s (apt-get install --no-install-recommends slurmctld slurmd slurm-client munge)", program)
		}
	}
	if os.Getuid() != 0 {
		return system{}, errors.New("its daemons need root")
	}
	owner, err := findAccount("slurm")
	if err != nil {
		return system{}, err
	}
	host, address, err := loopbackHost(ctx)
	if err != nil {
		return system{}, err
	}
	version, err := account{}.run(ctx, "/", nil, slurmd, "-V")
	if err != nil {
		return system{}, err
	}
	name := "Slurm " + strings.TrimSpace(version[strings.LastIndex(version, " ")+1:])
	return system{name: name, create: func(dir string, shape shape) (cluster, error) {
		growth := int(math.Ceil(shape.scale))
		s := &slurm{owner: owner, conf: slurmConf{
			Dir: dir, Host: host, Address: address,
			Slots: shape.slots, MaxJobs: 50_000 * growth, MaxArraySize: 10_000*growth + 1,
		}}
		return s, s.configure()
	}}, nil
}

// loopbackHost is this machine's name and its address, on which Slurm listens.
func loopbackHost(ctx context.Context) (string, netip.Addr, error) {
	name, err := os.Hostname()
	if err != nil {
		return "", netip.Addr{}, err
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", name)
	if err != nil {
		return "", netip.Addr{}, err
	}
	for _, address := range addresses {
		if !address.IsLoopback() {
			return "", netip.Addr{}, fmt.Errorf("it would listen on %s; give %s a loopback address in /etc/hosts", address.Unmap(), name)
		}
	}
	short, _, _ := strings.Cut(name, ".")
	return short, addresses[0].Unmap(), nil
}

func (s *slurm) configure() error {
	first, err := freePorts(s.conf.Address, controllerPorts+1)
	if err != nil {
		return err
	}
	s.conf.FirstPort, s.conf.LastPort, s.conf.NodePort = first, first+controllerPorts-1, first+controllerPorts
	var conf strings.Builder
	if err := template.Must(template.New("").Parse(slurmConfTemplate)).Execute(&conf, s.conf); err != nil {
		return err
	}
	for _, name := range []string{"state", "spool", "munge"} {
		if err := errors.Join(os.Mkdir(s.path(name), 0o755), os.Chmod(s.path(name), 0o755)); err != nil {
			return err
		}
	}
	return errors.Join(
		s.owner.own(s.path("state")),
		writePublic(s.path("slurm.conf"), conf.String()),
		writePublic(s.path("cgroup.conf"), "CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n"),
	)
}

func (s *slurm) path(name string) string { return filepath.Join(s.conf.Dir, name) }

// freePorts finds consecutive ports below those that the kernel gives to
// clients, one of which could otherwise take a port during a restart.
func freePorts(address netip.Addr, count uint16) (first uint16, err error) {
	const lowest, span, attempts = 20_000, 12_000, 20
	for range attempts {
		first, err = lowest+rand.N[uint16](span), nil
		for port := first; port < first+count && err == nil; port++ {
			var listener net.Listener
			if listener, err = net.Listen("tcp", netip.AddrPortFrom(address, port).String()); err == nil {
				err = listener.Close()
			}
		}
		if err == nil {
			return first, nil
		}
	}
	return 0, fmt.Errorf("found no %d free ports in a row: %w", count, err)
}
