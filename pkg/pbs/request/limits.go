package request

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// rule picks one of the lists that queues and the server have alike.
type rule func(*pbs.Rules) pbs.Resources

func defaults(rules *pbs.Rules) pbs.Resources      { return rules.Defaults }
func chunkDefaults(rules *pbs.Rules) pbs.Resources { return rules.DefaultChunk }
func minima(rules *pbs.Rules) pbs.Resources        { return rules.Min }
func maxima(rules *pbs.Rules) pbs.Resources        { return rules.Max }

// settings is the queue's list, with the server's filling the gaps.
func (r *resolver) settings(list rule) pbs.Resources {
	merged := list(&r.Config.Server.Rules)
	for _, resource := range list(&r.Queue.Rules) {
		merged = merged.With(resource.Name, resource.Value)
	}
	return merged
}

func (r *resolver) setting(list rule, name string) (pbs.Value, bool) {
	if value, set := list(&r.Queue.Rules).Get(name); set {
		return value, true
	}
	return list(&r.Config.Server.Rules).Get(name)
}

func (r *resolver) isSet(list rule, name string) bool {
	_, set := r.setting(list, name)
	return set
}

// describesChunks reports whether the resource is one that makeChunks and
// makePlace have already taken the default of, or ruled it out.
func describesChunks(name string) bool {
	return slices.Contains([]string{pbs.ResSelect, pbs.ResNodes, pbs.ResPlace, pbs.ResNodeCount}, name)
}

// addDefaults fills the job-wide gaps. A maximum doubles as a default, except
// in a routing queue, where it only selects jobs. For mem and vmem it then
// bounds the job without being booked, and for other per-chunk resources it
// is no default: a job that wants no GPU should not get the queue's most.
func (r *resolver) addDefaults() error {
	for _, resource := range r.settings(defaults) {
		if def, _ := r.Config.Resource(resource.Name); !def.PerChunk() && !describesChunks(resource.Name) {
			r.wide = withDefault(r.wide, resource.Name, resource.Value)
		}
	}
	if r.Queue.Type == pbs.RoutingQueue {
		return nil
	}
	for _, resource := range r.settings(maxima) {
		def, _ := r.Config.Resource(resource.Name)
		switch name := resource.Name; {
		case describesChunks(name) || name == resMinWalltime || name == resMaxWalltime || name == resSoftWalltime:
		case !def.PerChunk() || name == pbs.ResMem || name == pbs.ResVMem:
			r.wide = withDefault(r.wide, name, resource.Value)
		}
	}
	return nil
}

// fitWalltime gives a job with min_walltime or max_walltime as much time as
// it can use and the queue allows.
func (r *resolver) fitWalltime() error {
	least, hasLeast := r.wide.Get(resMinWalltime)
	most, hasMost := r.wide.Get(resMaxWalltime)
	if !hasLeast && !hasMost {
		return nil
	}
	if hasMost && most.N < least.N {
		return r.illegal(resMinWalltime, "%s is more than max_walltime, %s", least.Text, most.Text)
	}
	if walltime, given := r.wide.Get(pbs.ResWalltime); given {
		if walltime.N < least.N || hasMost && walltime.N > most.N {
			return r.illegal(pbs.ResWalltime, "%s is not between min_walltime and max_walltime", walltime.Text)
		}
		return nil
	}
	if limit, limited := r.setting(maxima, pbs.ResWalltime); limited && (!hasMost || limit.N < most.N) {
		if limit.N < least.N {
			return r.blame(pbs.ErrResourceLimit.Because("min_walltime=%s, but %s allows at most %s", least.Text, r.setter(maxima, pbs.ResWalltime), limit.Text), resMinWalltime)
		}
		most, hasMost = limit, true
	}
	if usual, set := r.setting(defaults, pbs.ResWalltime); !hasMost && set && usual.N < least.N {
		most, hasMost = least, true
	}
	if hasMost {
		r.wide = r.wide.With(pbs.ResWalltime, most)
	}
	return nil
}

// setter says whose setting applies.
func (r *resolver) setter(list rule, name string) string {
	if _, own := list(&r.Queue.Rules).Get(name); own {
		return "queue " + r.Queue.Name
	}
	return "the server"
}

func (r *resolver) checkLimits() error {
	if err := r.checkBounds(maxima, "allows at most", func(have, bound int64) bool { return have <= bound }); err != nil {
		return err
	}
	return r.checkBounds(minima, "needs at least", func(have, bound int64) bool { return have >= bound })
}

func (r *resolver) checkBounds(list rule, demand string, within func(have, bound int64) bool) error {
	for _, bound := range r.settings(list) {
		if bound.Name == pbs.ResNodes {
			// Torque sites bound the number of nodes by this name.
			count, err := pbs.ParseValue(pbs.KindLong, bound.Text)
			if err == nil && !within(int64(r.count), count.N) {
				return r.blame(pbs.ErrResourceLimit.Because("the job has %d nodes, but %s %s %d", r.count, r.setter(list, bound.Name), demand, count.N), pbs.ResNodeCount)
			}
			continue
		}
		for _, have := range r.valuesOf(bound.Name) {
			if bound.Kind.Numeric() && !within(have.N, bound.N) {
				return r.blame(pbs.ErrResourceLimit.Because("%s=%s, but %s %s %s", bound.Name, have.Text, r.setter(list, bound.Name), demand, bound.Text), bound.Name)
			}
			if !bound.Kind.Numeric() && !bound.Satisfies(have) {
				return r.blame(pbs.ErrResourceLimit.Because("%s=%s, but %s allows only %s", bound.Name, pbs.Excerpt(have.Text), r.setter(list, bound.Name), bound.Text), bound.Name)
			}
		}
	}
	return nil
}

// valuesOf is what a bound on the resource applies to: the job-wide value, or
// else each chunk's. A job that asks for no GPUs, or the like, has none.
func (r *resolver) valuesOf(name string) []pbs.Value {
	if value, has := r.wide.Get(name); has {
		return []pbs.Value{value}
	}
	if def, _ := r.Config.Resource(name); def.Kind == pbs.KindLong && def.ConsumedBy(1) {
		return []pbs.Value{pbs.Long(0)}
	}
	var values []pbs.Value
	for _, chunk := range r.chunks {
		if value, has := chunk.Resources.Get(name); has {
			values = append(values, value)
		}
	}
	return values
}
