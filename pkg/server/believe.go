package server

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// believe turns a host's word on a caller into a caller, as far as the host's
// role allows. One without a User is root on a host that is not marked for
// managers, who may look but not touch.
func believe(view store.View, host *pbs.Member, voucher link.Voucher) (pbs.Caller, error) {
	caller := pbs.Caller{User: voucher.User, Groups: voucher.Groups, Host: host.Name, Root: voucher.Root || voucher.User == "root"}
	if host.Role == pbs.ServerHost {
		caller.Host = voucher.Host
	}
	if caller.User == "" || len(caller.Groups) == 0 {
		return caller, pbs.ErrBadUser.Because("host %s named no user or no group", host.Name)
	}
	switch {
	case host.Workstation:
		return caller, pbs.ErrUnauthorized.Because("workstation %s speaks for no user: use a login node", host.Name)
	case host.Admin && voucher.Privileged:
		caller.Role = pbs.ManagerRole
	case host.Admin:
		caller.Role = view.RoleOf(caller)
	case caller.Root:
		caller = pbs.Caller{Host: host.Name}
	case host.Role == pbs.ComputeHost:
		caller.OnNode = true
		if caller.Groups = groupsAtWork(view, host.Name, caller.User); caller.Groups == nil {
			return caller, pbs.ErrUnauthorized.Because("compute node %s speaks only for users who have a job there, and %s has none: use a login node", host.Name, caller.User)
		}
	}
	return caller, checkServerLists(&view.Config().Server, caller)
}

// groupsAtWork is the groups that a user's jobs on a node have, or nil if there
// is no such job.
func groupsAtWork(view store.View, node, user string) (groups []string) {
	host := view.Host(node)
	if host == nil {
		return nil
	}
	for _, job := range host.Jobs() {
		for _, group := range []string{job.Spec.OwnerGroup, job.Spec.Group()} {
			if job.Spec.User() == user && !slices.Contains(groups, group) {
				groups = append(groups, group)
			}
		}
	}
	return groups
}

// checkServerLists applies the server's acl_hosts and acl_users, which govern
// every request. They never lock out those who could mend them.
func checkServerLists(server *pbs.Server, caller pbs.Caller) error {
	switch {
	case caller.Role >= pbs.OperatorRole:
	case server.Hosts.Enabled && !server.Hosts.Entries.AdmitsHost(caller.Host):
		return pbs.ErrHostDenied.Because("acl_hosts of the server does not admit host %s", caller.Host)
	case server.Users.Enabled && !server.Users.Entries.Admits(caller.Host, caller.User):
		return pbs.ErrUnauthorized.Because("acl_users of the server does not admit user %s", caller.User)
	}
	return nil
}
