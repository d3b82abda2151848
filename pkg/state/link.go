package state

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// mostAlternatives bounds a runone set, in which every job names every other.
const mostAlternatives = 200

// linkage is a new job's dependencies, checked but not yet in force.
type linkage struct {
	depend []pbs.Dependency
	unmet  int
	// doomed says which condition can no longer be met, if one cannot.
	doomed string
}

func badDependency(format string, args ...any) error {
	return pbs.ErrBadDependency.Because(format, args...).For("depend")
}

// link resolves the ids in a new job's dependencies and judges each condition.
// The entry for on:N comes last, so that the claims on it can follow it.
func (s *State) link(caller pbs.Caller, asked []pbs.Dependency) (linkage, error) {
	var l linkage
	seen := map[pbs.Dependency]bool{}
	claims := map[pbs.JobID]int{}
	awaitedClaims := 0
	for queue := slices.Clone(asked); len(queue) > 0; queue = queue[1:] {
		dependency := queue[0]
		if dependency.Kind == pbs.On {
			awaitedClaims += dependency.Count
			continue
		}
		other, err := s.findLinked(caller, dependency)
		if err != nil {
			return l, err
		}
		if dependency.Job = other.ID; seen[dependency] {
			continue
		}
		seen[dependency] = true
		l.depend = append(l.depend, dependency)
		if !awaitsJob(dependency.Kind) {
			if claims[other.ID]++; other.State == pbs.Finished || claims[other.ID] > openClaims(other.Spec.Depend) {
				return l, badDependency("%s:%s needs that job to be waiting for it: submit that one with -W depend=on:COUNT", dependency.Kind, s.fullID(other.ID))
			}
			continue
		}
		switch judge(dependency, other) {
		case pending:
			l.unmet++
		case impossible:
			l.doomed = s.whyImpossible(dependency, other)
		}
		if dependency.Kind == pbs.RunOne {
			queue = append(queue, s.alternativesOf(other, seen)...)
			if len(other.Spec.Depend) >= mostAlternatives {
				return l, badDependency("a runone set holds at most %d jobs", mostAlternatives)
			}
		}
	}
	if awaitedClaims > 0 {
		l.depend = append(l.depend, pbs.Dependency{Kind: pbs.On, Count: awaitedClaims})
		l.unmet += awaitedClaims
	}
	return l, s.checkCycle(l.depend, claims)
}

// alternativesOf is the unfinished members of a job's runone set that are not yet seen.
func (s *State) alternativesOf(job *pbs.Job, seen map[pbs.Dependency]bool) []pbs.Dependency {
	return slices.DeleteFunc(slices.Clone(job.Spec.Depend), func(d pbs.Dependency) bool {
		return d.Kind != pbs.RunOne || seen[d] || s.Job(d.Job) == nil
	})
}

func (s *State) findLinked(caller pbs.Caller, dependency pbs.Dependency) (*pbs.Job, error) {
	named := string(dependency.Kind) + ":" + s.fullID(dependency.Job)
	job, unknown := s.Find(dependency.Job.Ref(), caller.Host)
	if unknown != nil || dependency.Job.IsSubjob() && !job.Spec.Indices.Contains(dependency.Job.Index()) {
		return nil, badDependency("%s names no known job: check the id, or leave the dependency out if that job has been purged from history", named)
	}
	if changesOther := dependency.Kind == pbs.RunOne || !awaitsJob(dependency.Kind); changesOther {
		if !caller.Owns(job.Spec) && caller.Role < pbs.OperatorRole {
			return nil, pbs.ErrUnauthorized.Because("%s would hold another user's job", named).For("depend")
		}
		if dependency.Job.IsSubjob() {
			return nil, badDependency("%s names a subjob: name the whole array", named)
		}
	}
	if count := max(job.Spec.Indices.Count(), 1); dependency.Count > count {
		return nil, badDependency("%s asks for %d subjobs, but there are only %d", named, dependency.Count, count)
	}
	if dependency.Job.IsSubjob() {
		return s.Subjob(job, dependency.Job.Index()), nil
	}
	return job, nil
}

// openClaims is how many more before conditions a job with on:N waits to get.
func openClaims(depend []pbs.Dependency) int {
	at := slices.IndexFunc(depend, func(d pbs.Dependency) bool { return d.Kind == pbs.On })
	if at < 0 {
		return 0
	}
	open := depend[at].Count
	for _, later := range depend[at+1:] {
		if later.Kind != pbs.RunOne {
			open--
		}
	}
	return open
}

// checkCycle refuses a job that would wait, however indirectly, for one of the
// successors that wait for it.
func (s *State) checkCycle(depend []pbs.Dependency, successors map[pbs.JobID]int) error {
	if len(successors) == 0 {
		return nil
	}
	visited := map[pbs.JobID]bool{}
	for queue := slices.Clone(depend); len(queue) > 0; queue = queue[1:] {
		id := queue[0].Job
		if id.IsSubjob() {
			id = id.Parent()
		}
		if kind := queue[0].Kind; !awaitsJob(kind) || kind == pbs.RunOne || visited[id] {
			continue
		}
		if visited[id] = true; successors[id] > 0 {
			return badDependency("the job would have to run both before and after %s", s.fullID(id))
		}
		if job := s.Job(id); job != nil {
			queue = append(queue, job.Spec.Depend...)
		}
	}
	return nil
}

// tellLinked gives the jobs that a new one names with before or runone their
// side of the condition.
func (s *State) tellLinked(job *pbs.Job) {
	for _, dependency := range job.Spec.Depend {
		if dependency.Kind == pbs.On || awaitsJob(dependency.Kind) && dependency.Kind != pbs.RunOne {
			continue
		}
		if other := s.Job(dependency.Job); other != nil {
			other = edit(other)
			other.Spec = edit(other.Spec)
			other.Spec.Depend = append(slices.Clip(other.Spec.Depend), pbs.Dependency{Kind: dependency.Kind.Mirror(), Job: job.ID})
			s.putWithSubjobs(other)
		}
	}
}
