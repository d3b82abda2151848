package state

import (
	"cmp"
	"math"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// leastCharge is the time that even the shortest occurrence counts as, since
	// its nodes must drain for it.
	leastCharge = pbs.Hour
	// nearFuture is how far ahead resv_user_share does not apply.
	nearFuture = pbs.Day
	// wholeCluster is the unit of fractions. Integers give every server the same result.
	wholeCluster = 1_000_000
)

// mayReserve applies resv_enable and the acl_resv lists, which do not bind operators.
func (s *State) mayReserve(caller pbs.Caller, spec *pbs.Spec) error {
	switch rules := &s.config.Server.Reservations; {
	case caller.Role >= pbs.OperatorRole:
	case rules.Disabled:
		return pbs.ErrUnauthorized.Because("resv_enable is False, so only operators and managers may reserve")
	case rules.Hosts.Enabled && !rules.Hosts.Entries.AdmitsHost(caller.Host):
		return pbs.ErrHostDenied.Because("acl_resv_hosts does not admit host %s", caller.Host)
	case rules.Users.Enabled && !rules.Users.Entries.Admits(caller.Host, caller.User):
		return pbs.ErrUnauthorized.Because("acl_resv_users does not admit user %s", caller.User)
	case rules.Groups.Enabled && !rules.Groups.Entries.Admits(caller.Host, spec.Group()):
		return pbs.ErrUnauthorized.Because("acl_resv_groups does not admit group %s: -g picks another of your groups", spec.Group())
	}
	return nil
}

// checkAllowance refuses a reservation, new or altered, that would give an
// ordinary user more than the server's resv_user settings allow.
func (s *State) checkAllowance(record *pbs.Reservation) error {
	rules := &s.config.Server.Reservations
	refuse := func(format string, args ...any) error {
		return pbs.ErrResourceLimit.Because(format+"; an operator can reserve more, and admit you with -U", args...)
	}
	ahead, horizon := record.Occurrences[len(record.Occurrences)-1].To.Since(s.now), cmp.Or(rules.UserHorizon, pbs.DefaultResvUserHorizon)
	if ahead > horizon {
		return refuse("the reservation ends in %s, but resv_user_horizon is %s", ahead, horizon)
	}
	owned := []*pbs.Reservation{record}
	for _, r := range s.calendar.reservations.byID {
		if r.Allowed && !r.Over && r.Spec.Owner == record.Spec.Owner && r.ID != record.ID {
			owned = append(owned, r.Reservation)
		}
	}
	if most := cmp.Or(rules.UserCount, pbs.DefaultResvUserCount); len(owned) > most {
		return refuse("%s has %d reservations, and resv_user_count is %d", record.Spec.Owner, len(owned)-1, most)
	}
	var charged, distant int64
	totals := map[string]amounts{}
	for _, r := range owned {
		if totals[r.Home] == nil {
			totals[r.Home] = s.capacityOf(r.Home)
		}
		var widest int64
		for _, o := range r.Occurrences {
			fraction := s.fractionOf(r, o, totals[r.Home])
			if charged += fraction * max(o.Length(), leastCharge).Seconds(); o.To.Since(s.now) > nearFuture {
				widest = max(widest, fraction)
			}
		}
		distant += widest
	}
	if most := cmp.Or(rules.UserTime, pbs.DefaultResvUserTime); charged > most.Seconds()*wholeCluster {
		return refuse("the reservations of %s would add up to all nodes for %s, counting each occurrence as at least %s, but resv_user_time is %s",
			record.Spec.Owner, pbs.Duration(charged/wholeCluster)*pbs.Second, leastCharge, most)
	}
	if most := int64(cmp.Or(rules.UserShare, pbs.DefaultResvUserShare)); most < 100 && distant*100 > most*wholeCluster {
		return refuse("the reservations of %s would take %d%% of the nodes beyond the next 24 hours, but resv_user_share is %d",
			record.Spec.Owner, (distant*100+wholeCluster-1)/wholeCluster, most)
	}
	return nil
}

// capacityOf adds up the nodes that serve a queue.
func (s *State) capacityOf(queue string) amounts {
	total := make(amounts, len(s.calendar.columns))
	for _, host := range s.Hosts() {
		if host.Queue == queue || host.Queue == "" && s.calendar.tied[queue] == 0 {
			for column, has := range host.has {
				total[column] = min(total[column]+min(has, unlimited), unlimited)
			}
		}
	}
	return total
}

// fractionOf is the largest part that an occurrence has of any one resource.
func (s *State) fractionOf(record *pbs.Reservation, o pbs.Occurrence, total amounts) (largest int64) {
	part := func(amount, of int64) {
		if of > 0 {
			largest = max(largest, int64(math.Min(float64(amount)/float64(of), 1)*wholeCluster))
		}
	}
	request := record.Spec.Request
	whole, asked := make(amounts, len(total)), make(amounts, len(total))
	for _, d := range s.calendar.columns.demands(request) {
		asked.add(d.takes, int64(d.Count))
	}
	for _, node := range o.Whole {
		if host := s.Host(node); host != nil {
			for column, has := range host.has {
				if has < unlimited {
					whole[column] += has
				}
			}
		}
	}
	for column := range total {
		if column != seatColumn {
			part(max(asked[column], whole[column]), total[column])
		}
	}
	// Any chunk keeps exclusive jobs off its node, so one without CPUs is not free.
	part(int64(len(slices.Compact(slices.Sorted(slices.Values(o.Nodes))))), total[cpuColumn])
	for _, p := range s.calendar.pools {
		part(p.drawnBy(record.Home, request), p.size)
	}
	return largest
}
