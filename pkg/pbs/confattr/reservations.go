package confattr

import (
	"cmp"
	"math"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func reservationAttributes() []attribute[pbs.Server] {
	type rules = pbs.ReservationRules
	return within(func(s *pbs.Server) *rules { return &s.Reservations }, []attribute[rules]{
		{"resv_enable", manager, enabledUnless(func(r *rules) *bool { return &r.Disabled })},
		{"acl_resv_host_enable", manager, option(func(r *rules) *bool { return &r.Hosts.Enabled })},
		{"acl_resv_hosts", manager, accessList(func(r *rules) *pbs.AccessList { return &r.Hosts.Entries }, false)},
		{"acl_resv_user_enable", manager, option(func(r *rules) *bool { return &r.Users.Enabled })},
		{"acl_resv_users", manager, accessList(func(r *rules) *pbs.AccessList { return &r.Users.Entries }, false)},
		{"acl_resv_group_enable", manager, option(func(r *rules) *bool { return &r.Groups.Enabled })},
		{"acl_resv_groups", manager, accessList(func(r *rules) *pbs.AccessList { return &r.Groups.Entries }, true)},
		{"resv_user_count", manager, overriding(func(r *rules) *int { return &r.UserCount }, pbs.KindLong, pbs.DefaultResvUserCount, 1, math.MaxInt32)},
		{"resv_user_horizon", manager, overriding(func(r *rules) *pbs.Duration { return &r.UserHorizon }, pbs.KindDuration, pbs.DefaultResvUserHorizon, pbs.Minute, pbs.OpenEnded)},
		{"resv_user_time", manager, overriding(func(r *rules) *pbs.Duration { return &r.UserTime }, pbs.KindDuration, pbs.DefaultResvUserTime, pbs.Second, pbs.OpenEnded)},
		{"resv_user_share", manager, overriding(func(r *rules) *int { return &r.UserShare }, pbs.KindLong, pbs.DefaultResvUserShare, 1, 100)},
		{"reserve_retry_time", manager, overriding(func(r *rules) *pbs.Duration { return &r.RetryTime }, pbs.KindDuration, pbs.DefaultResvRetryTime, pbs.Second, pbs.Day)},
	})
}

// enabledUnless is a switch that is on by default, and so is stored as its opposite.
func enabledUnless[T any](disabled func(*T) *bool) field[T] {
	plain := toggle(func(enabled *bool) *bool { return enabled }, true)
	return field[T]{
		read: func(target *T) []pbs.Attribute { return plain.read(new(!*disabled(target))) },
		write: func(e *edit, target *T, setting pbs.Setting) error {
			var enabled bool
			err := plain.write(e, &enabled, setting)
			*disabled(target) = !enabled
			return err
		},
	}
}

// overriding is an amount that is stored as zero, and not listed, until it is set.
func overriding[T any, N ~int | ~int64](at func(*T) *N, kind pbs.Kind, usual, least, most N) field[T] {
	plain := amount(at, kind, 0, int64(least), int64(most))
	return field[T]{read: plain.read, write: func(e *edit, target *T, setting pbs.Setting) error {
		*at(target) = cmp.Or(*at(target), usual)
		return plain.write(e, target, setting)
	}}
}
