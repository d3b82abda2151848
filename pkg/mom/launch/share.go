package launch

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Share is the sum of a job's chunks on one node. Zero is no limit, but for GPUs.
type Share struct {
	CPUs int   `json:"ncpus,omitzero"`
	Mem  int64 `json:"mem,omitzero"`
	VMem int64 `json:"vmem,omitzero"`
	GPUs int   `json:"ngpus,omitzero"`
}

func shareOf(job *pbs.Job, node string) (share Share) {
	for number, chunk := range job.Spec.Request.EachChunk() {
		if job.Run.Slots[number].Node == node {
			share.CPUs += int(chunk.N(pbs.ResCPUs))
			share.Mem += chunk.N(pbs.ResMem)
			share.VMem += chunk.N(pbs.ResVMem)
			share.GPUs += int(chunk.N(pbs.ResGPUs))
		}
	}
	if job.Run.Exclusive {
		share.CPUs = 0
	}
	return share
}

// Confiner puts processes where the job's share is enforced.
type Confiner interface {
	// Bear calls fork, unless it fails first, so that the child is confined from
	// birth. After an error the thread is not fit for another launch.
	Bear(attr *syscall.SysProcAttr, fork func()) error
	// Enclose confines a process that exists.
	Enclose(pid int) error
}

// GPU is one of a job's. Number is the node's for it, and Name is CUDA's.
type GPU struct {
	Number int
	Name   string
}

// Ulimit is a limit that the node's settings give, for a resource of setrlimit.
type Ulimit struct {
	Resource int    `json:"resource"`
	Value    uint64 `json:"value"`
}

// Ulimits are those that a job cannot inherit, being lower than the supervisor's own.
type Ulimits []Ulimit

// prepareGPUs writes PBS_GPUFILE, which is kept like a node file.
func (a *attempt) prepareGPUs() error {
	if len(a.plan.GPUs) == 0 {
		return nil
	}
	var names []string
	var lines strings.Builder
	for _, gpu := range a.plan.GPUs {
		names = append(names, gpu.Name)
		fmt.Fprintf(&lines, "%s-gpu%d\n", a.plan.Node, gpu.Number)
	}
	path, err := a.spool.addNodeFile("", lines.String())
	a.site.GPUFile, a.site.GPUs = pbs.Text(path), strings.Join(names, ",")
	return err
}

func (s *Site) gpuVariables() []string {
	variables := []string{"CUDA_VISIBLE_DEVICES=" + s.GPUs}
	if s.GPUFile != "" {
		variables = append(variables, "PBS_GPUFILE="+string(s.GPUFile))
	}
	return variables
}

// spawnConfined is spawn for a job's top process.
func (a *attempt) spawnConfined(origin proc.Origin, c command, fds []int) (family *proc.Family, err error) {
	if a.plan.Confiner == nil {
		return a.spawn(a.thread, a.plan.User, origin, c, fds...)
	}
	attr := attributes(a.plan.User, c, fds)
	failure := a.plan.Confiner.Bear(attr.Sys, func() { family, err = a.tracker.Start(origin, c.Path, c.Args, attr) })
	if a.thread.spoiled = failure != nil; failure != nil && family == nil && err == nil {
		return nil, verdict{fmt.Errorf("the node cannot confine the job: %w", failure), pbs.ExitRetry}
	}
	return family, err
}
