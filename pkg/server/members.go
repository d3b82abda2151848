package server

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const (
	longestTokenLife = 365 * pbs.Day
	maxJoinBytes     = 4 << 10
)

func (l *leader) invite(c *call, invitation *api.Invitation, command *state.Command) (*api.Invited, error) {
	if err := invitation.Role.Check(); err != nil {
		return nil, pbs.ErrBadValue.Because("%v", err)
	}
	if invitation.Workstation && (invitation.Admin || invitation.Role != pbs.ComputeHost) {
		return nil, pbs.ErrBadValue.Because("a workstation is a compute node that vouches for nobody: leave out --admin and --role")
	}
	if err := checkTokenLife(invitation.Lifetime); err != nil {
		return nil, err
	}
	token := trust.Token{Role: invitation.Role, Authority: trust.Fingerprint(l.authority.Certificate.Raw), Secret: l.secretFor(command)}
	command.Membership = &state.Membership{Invite: &pbs.Token{
		Hash: trust.Fingerprint([]byte(token.Secret)), Role: token.Role, Admin: invitation.Admin, Replace: invitation.Replace,
		Expires: pbs.TimeOf(time.Now()).Add(invitation.Lifetime), Workstation: invitation.Workstation,
	}}
	if _, err := l.apply(c.Context(), command); err != nil {
		return nil, err
	}
	l.store.Read(func(view store.View) { token.Servers = view.Roster().Addresses() })
	return &api.Invited{Token: token.String()}, nil
}

func checkTokenLife(lifetime pbs.Duration) error {
	if lifetime < pbs.Second || lifetime > longestTokenLife {
		return pbs.ErrBadValue.Because("a token cannot last %s: choose from a second to a year", lifetime.Std())
	}
	return nil
}

// secretFor gives a repeated request the same secret at any server, though the
// log has only its hash.
func (l *leader) secretFor(command *state.Command) string {
	if command.Request == "" {
		return rand.Text()
	}
	mac := hmac.New(sha256.New, l.authority.PEM())
	mac.Write([]byte(command.Caller.User + ":" + command.Request))
	return trust.Fingerprint(mac.Sum(nil))[:22]
}

// join is open to anybody, so it reads little, and writes nothing to the log
// without a valid token.
func (l *leader) join(w http.ResponseWriter, r *http.Request) error {
	if err := http.NewResponseController(w).SetReadDeadline(time.Now().Add(api.SilenceLimit)); err != nil {
		return err
	}
	request, err := decodeBody[api.Join](w, r, maxJoinBytes)
	if err != nil {
		return err
	}
	// A repeated request is known by its key, and members' public keys are no secret.
	if !trust.KeyIsProven(request.Key, request.Secret, request.Proof) {
		return pbs.ErrUnauthorized.Because("the request is not signed with the key that it names: use pbsmom join or pbsserver join")
	}
	join, err := newJoin(request)
	if err != nil {
		return pbs.ErrBadValue.Because("%v", err)
	}
	var lifetime time.Duration
	l.store.Read(func(view store.View) {
		_, err = view.Admit(join, pbs.TimeOf(time.Now()))
		lifetime = view.Config().Server.CertificateLifetime.Std()
	})
	if err != nil {
		return cmp.Or(l.confirm(r.Context()), err)
	}
	joined := api.Joined{Authority: l.authority.Certificate.Raw, Epoch: l.store.Epoch()}
	if joined.Certificate, err = l.authority.Issue(request.Name, request.Role, request.Key, lifetime); err != nil {
		return pbs.ErrBadValue.Because("%v", err)
	}
	if _, err := l.apply(r.Context(), &state.Command{Membership: &state.Membership{Join: join}}); err != nil {
		return err
	}
	if request.Role == pbs.ServerHost {
		// Raft must have forgotten any earlier server at that address before the new one starts.
		if err := l.seatServers(); err != nil {
			return link.Retry{MaybeApplied: true, Cause: err}
		}
		joined.AuthorityPEM = l.authority.PEM()
	}
	l.store.Read(func(view store.View) { joined.Servers = view.Roster().Addresses() })
	l.Log.Info("a host has joined", "name", request.Name, "role", request.Role, "from", r.RemoteAddr)
	link.Respond(w, http.StatusOK, joined)
	return nil
}

func newJoin(request *api.Join) (join *state.Join, err error) {
	member := pbs.Member{Name: request.Name, Role: request.Role, Key: trust.Fingerprint(request.Key)}
	if member.Role == pbs.ServerHost {
		member.Address, err = conf.Address(request.Address)
	}
	join = &state.Join{Token: trust.Fingerprint([]byte(request.Secret)), Member: member, Level: request.Level}
	return join, cmp.Or(pbs.CheckHostName(member.Name), member.Role.Check(), err)
}

func (l *leader) remove(c *call, removal *api.Removal, command *state.Command) (none struct{}, err error) {
	if removal.Server != "" {
		if err := l.checkRemoval(removal.Server); err != nil {
			return none, err
		}
	}
	command.Membership = &state.Membership{RemoveServer: removal.Server, RemoveNode: removal.Node, Withdraw: removal.Tokens}
	// The request may have come through the very host that it shuts out.
	if _, err := l.apply(l.running, command); err != nil {
		return none, err
	}
	if err := l.seatServers(); err != nil {
		return none, link.Retry{MaybeApplied: true, Cause: err}
	}
	l.Log.Info("membership changed", "server", removal.Server, "node", removal.Node, "tokens", removal.Tokens, "by", c.caller.String())
	return none, nil
}

// checkRemoval refuses to remove a server that the quorum depends on. A leader
// that is to go first makes another one the leader.
func (l *leader) checkRemoval(name string) error {
	voters, reachable := 0, 0
	for _, server := range l.probeServers() {
		if server.Name != name && server.votes {
			if voters++; server.Standing != pbs.Unreachable {
				reachable++
			}
		}
	}
	if voters == 0 {
		return pbs.ErrBusy.Because("%s is the only server with a vote: let another join first", name)
	}
	if 2*reachable <= voters {
		return pbs.ErrBusy.Because("without %s only %d of %d servers would be running, which is no quorum: first remove or start those that are unreachable", name, reachable, voters)
	}
	if name == l.self.Name {
		l.handOver()
		return errNotLeading
	}
	return nil
}

func (l *leader) getMembers(c *call) error {
	members := api.Members{Epoch: l.store.Epoch()}
	for _, server := range l.probeServers() {
		members.Servers = append(members.Servers, server.ServerStatus)
	}
	l.store.Read(func(view store.View) { members.Level, members.Nodes = view.Roster().Level, view.NodeMembers() })
	link.Respond(c.w, http.StatusOK, members)
	return nil
}

func (l *leader) declareDead(c *call, dead *api.DeadNode, command *state.Command) (struct{}, error) {
	command.GiveUp = &state.GiveUp{Node: dead.Node}
	_, err := l.apply(c.Context(), command)
	return struct{}{}, err
}
