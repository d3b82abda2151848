package supervisor

import (
	"maps"
	"slices"
)

// yield suspends every run for a workstation's owner, whatever the server
// wants, or leaves them to the server again. Each run notes it, so a new
// supervisor resumes none before its mom has spoken.
func (s *supervisor) yield(yield bool) {
	s.mu.Lock()
	s.yielding = yield
	runs := slices.Collect(maps.Values(s.runs))
	s.mu.Unlock()
	for _, r := range runs {
		r.yield(yield)
	}
}

func (r *run) yield(yield bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reported || r.Yielded == yield {
		return
	}
	r.Yielded = yield
	r.applySuspension()
	r.save()
	poke(r.changed)
}
