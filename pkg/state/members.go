package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Level is the newest version of the state machine's rules in this program.
//
// A release that would apply any command differently, or adds one, raises it
// and does the new thing only where Roster.Level has reached it. The leader
// raises that once every server has the release, so replicas never diverge.
const Level = 1

const mostTokens = 1000

// Membership changes who belongs to the cluster. One of its fields is set.
type Membership struct {
	Invite *pbs.Token `json:"invite,omitzero"`
	// Withdraw cancels every token.
	Withdraw bool  `json:"withdraw,omitzero"`
	Join     *Join `json:"join,omitzero"`
	// RemoveServer and RemoveNode shut a host out.
	RemoveServer string `json:"remove_server,omitzero"`
	RemoveNode   string `json:"remove_node,omitzero"`
	// Level raises Roster.Level.
	Level int `json:"level,omitzero"`
}

// Join is a host that presents the token with that hash.
type Join struct {
	Token  string     `json:"token"`
	Member pbs.Member `json:"member"`
	// Level is that of a server's program.
	Level int `json:"level,omitzero"`
}

// MemberChange replaces the member that is a node. Member is nil if it was removed.
type MemberChange struct {
	Name   string
	Member *pbs.Member
}

// Roster is the servers, the tokens and the level in force.
func (s *State) Roster() *pbs.Roster { return s.roster }

// Member returns the host that has joined under that name and role, or nil.
func (s *State) Member(role pbs.HostRole, name string) *pbs.Member {
	if role == pbs.ServerHost {
		return s.roster.Server(name)
	}
	if member := s.members[name]; member != nil && member.Role == role {
		return member
	}
	return nil
}

// NodeMembers returns the compute and login nodes that have joined, by name.
func (s *State) NodeMembers() []*pbs.Member {
	return slices.SortedFunc(maps.Values(s.members), func(a, b *pbs.Member) int { return cmp.Compare(a.Name, b.Name) })
}

func (s *State) putRoster(roster *pbs.Roster) {
	roster.Tokens = slices.DeleteFunc(slices.Clone(roster.Tokens), func(t pbs.Token) bool { return t.Expires <= s.now })
	s.roster, s.changes.Roster = roster, roster
}

func (s *State) putMember(name string, member *pbs.Member) {
	s.loadMember(name, member)
	s.changes.Members = append(s.changes.Members, MemberChange{Name: name, Member: member})
}

func (s *State) loadMember(name string, member *pbs.Member) {
	if delete(s.members, name); member != nil {
		s.members[name] = member
	}
}

func (s *State) changeMembership(caller pbs.Caller, change *Membership) error {
	if change.Join != nil {
		return s.join(change.Join)
	}
	if caller.Role < pbs.ManagerRole {
		return pbs.ErrUnauthorized.Because("only managers may change who belongs to the cluster")
	}
	roster := edit(s.roster)
	switch {
	case change.RemoveServer != "":
		return s.removeServer(change.RemoveServer)
	case change.RemoveNode != "":
		return s.removeNode(change.RemoveNode)
	case change.Invite != nil:
		if len(roster.Tokens) >= mostTokens && !slices.ContainsFunc(roster.Tokens, func(t pbs.Token) bool { return t.Expires <= s.now }) {
			return pbs.ErrUnavailable.Because("%d tokens are valid, which is the limit: one token serves any number of nodes, and pbsserver token --withdraw cancels them all", mostTokens)
		}
		roster.Tokens = append(slices.Clip(roster.Tokens), *change.Invite)
	case change.Withdraw:
		roster.Tokens = nil
	default:
		roster.Level = max(roster.Level, change.Level)
	}
	s.putRoster(roster)
	return nil
}

// Admit returns the member that a host would become, or the refusal. A host
// that repeats its request gets what it got before, so it must have proved that
// the key is its own. Admit changes nothing.
func (s *State) Admit(join *Join, now pbs.Time) (*pbs.Member, error) {
	member := join.Member
	at := slices.IndexFunc(s.roster.Tokens, func(t pbs.Token) bool { return t.Hash == join.Token && t.Expires > now })
	// A server has used its token up. A node's must hold, or its certificate would never expire.
	if earlier := s.Member(member.Role, member.Name); earlier != nil && earlier.Key == member.Key && (at >= 0 || member.Role == pbs.ServerHost) {
		return earlier, nil
	}
	if at < 0 {
		return nil, pbs.ErrUnauthorized.Because("the token has expired, was used up or was withdrawn: make another with pbsserver token")
	}
	token := s.roster.Tokens[at]
	if token.Role != member.Role {
		return nil, pbs.ErrUnauthorized.Because("the token is for a %s host, not a %s host: make another with pbsserver token --role %[2]s", token.Role, member.Role)
	}
	member.Admin = token.Admin || member.Role == pbs.ServerHost
	member.Workstation = token.Workstation
	if member.Role == pbs.ServerHost {
		return &member, s.admitServer(&member, join.Level)
	}
	member.Address = ""
	switch earlier, host := s.members[member.Name], s.Host(member.Name); {
	case earlier == nil:
	case !token.Replace || earlier.Role != member.Role || earlier.Admin != member.Admin || earlier.Workstation != member.Workstation:
		return nil, pbs.ErrNodeExists.Because("a host has joined as %s: choose another --name, remove it with pbsserver remove, or use a token for the same role made with --replace", member.Name)
	case host != nil && host.Up:
		return nil, pbs.ErrNodeExists.Because("node %s is connected: stop its pbsmom, or choose another --name", member.Name)
	}
	return &member, nil
}

func (s *State) admitServer(member *pbs.Member, level int) error {
	if level < s.roster.Level {
		return pbs.ErrInvalidRequest.Because("the cluster is at level %d, and this pbsserver only at %d: install the release that the other servers run", s.roster.Level, level)
	}
	for _, other := range s.roster.Servers {
		// A voter that came back empty could vote twice in one election.
		if other.Name == member.Name || other.Address == member.Address {
			return pbs.ErrNodeExists.Because("server %s is at %s: choose another --name and --address, or first run pbsserver remove --server %[1]s", other.Name, other.Address)
		}
	}
	return nil
}

func (s *State) join(join *Join) error {
	member, err := s.Admit(join, s.now)
	if err != nil || member == s.Member(member.Role, member.Name) {
		return err
	}
	if member.Role != pbs.ServerHost {
		s.putMember(member.Name, member)
		return nil
	}
	roster := edit(s.roster)
	roster.Servers = append(slices.Clip(roster.Servers), *member)
	roster.Tokens = slices.DeleteFunc(slices.Clone(roster.Tokens), func(t pbs.Token) bool { return t.Hash == join.Token })
	s.putRoster(roster)
	return nil
}

func (s *State) removeServer(name string) error {
	server := s.roster.Server(name)
	if server == nil {
		return pbs.ErrUnknownNode.Because("there is no server %s: pbsserver status lists them", name)
	}
	if len(s.roster.Servers) == 1 {
		return pbs.ErrBusy.Because("%s is the only server: let another join first", name)
	}
	roster := edit(s.roster)
	roster.Revoked = append(slices.Clip(roster.Revoked), server.Key)
	roster.Servers = slices.DeleteFunc(slices.Clone(roster.Servers), func(m pbs.Member) bool { return m.Name == name })
	s.putRoster(roster)
	return nil
}

// removeNode works at once, whatever runs there. A node with jobs keeps its
// record, since shutting it out does not end them.
func (s *State) removeNode(name string) error {
	host := s.Host(name)
	if s.members[name] == nil && host == nil {
		return pbs.ErrUnknownNode.Because("no node has joined as %s; to remove a server, add --server", name)
	}
	s.putMember(name, nil)
	if s.nodeDown(name); host != nil && len(host.stays) == 0 {
		s.putNode(name, nil)
	}
	return nil
}

// moveServer notes a server's new address.
func (s *State) moveServer(name, address string) {
	if server := s.roster.Server(name); server != nil && server.Address != address {
		roster := edit(s.roster)
		roster.Servers = slices.Clone(roster.Servers)
		roster.Server(name).Address = address
		s.putRoster(roster)
	}
}
