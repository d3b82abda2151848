package state

import (
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// noteKept records that a run's node holds undelivered files, in a record that
// is being edited and in its array's.
func (s *State) noteKept(job *pbs.Job) {
	node := job.Run.Node()
	if !slices.Contains(job.Kept, node) {
		job.Kept = append(slices.Clip(job.Kept), node)
	}
	if job.ID.IsSubjob() && !slices.Contains(s.Job(job.ID.Parent()).Kept, node) {
		array := edit(s.Job(job.ID.Parent()))
		array.Kept = append(slices.Clip(array.Kept), node)
		s.put(array)
	}
}

// tellOfKept gives a command that works even once the record is gone.
func (s *State) tellOfKept(job *pbs.Job, end *pbs.End) {
	if len(job.Kept) == 0 {
		return
	}
	if end.StageOutFailed = true; job.Comment != "" {
		job.Comment += "; "
	}
	job.Comment += fmt.Sprintf("undelivered files are kept: get them with qfetch -n %s '%s'", strings.Join(job.Kept, ","), s.fullID(job.ID))
}

// stageInPause grows with each attempt, so that a job outlasts nearly two hours
// without its submit host before it is held.
const stageInPause = 30 * pbs.Second

// postpone makes a requeued job wait. An array waits as a whole, since all its
// subjobs need the same host.
func (s *State) postpone(job *pbs.Job) {
	until := s.now.Add(pbs.Duration(job.RunCount) * stageInPause)
	if job.ID.IsSubjob() {
		job = s.Job(job.ID.Parent())
	}
	job = edit(job)
	job.Spec = edit(job.Spec)
	job.Spec.NotBefore = max(job.Spec.NotBefore, until)
	s.putWithSubjobs(job)
}

// checkRedirection keeps a compute node from choosing which of another host's
// files a job may read and write.
func checkRedirection(caller pbs.Caller, old, spec *pbs.Spec) error {
	if caller.OnNode && old.Via != (pbs.HostRef{Name: caller.Host, Role: pbs.ComputeHost}) && pathsOf(old) != pathsOf(spec) {
		return pbs.ErrUnauthorized.Because("a compute node may not change the output or staging paths of a job from %s: use a login node", old.Host)
	}
	return nil
}

func pathsOf(spec *pbs.Spec) string {
	paths := fmt.Sprintf("%q %q %q %q %q %q %#v", spec.Stdout, spec.Stderr, spec.StageIn, spec.StageOut, spec.Join, spec.Keep, spec.Landmarks)
	if strings.Contains(paths, "PBS_JOBNAME") || strings.Contains(paths, "PBS_ACCOUNT") {
		paths += fmt.Sprintf("%q %q", spec.Name, spec.Account)
	}
	return paths
}
