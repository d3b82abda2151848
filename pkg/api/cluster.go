package api

import (
	"context"
	"io"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The paths by which a cluster is put together and looked after.
const (
	PathJoin    = "/v1/join"
	PathMembers = "/v1/members"
	PathTokens  = "/v1/members/tokens"
	PathRemove  = "/v1/members/remove"
	PathDead    = "/v1/nodes/dead"
	PathBackup  = "/v1/backup"
	// These are answered by the server that is asked, whether it leads or not.
	PathSelf    = "/v1/self"
	PathCompact = "/v1/self/compact"
	PathRaft    = "/v1/sessions/raft"
)

// Invitation asks for a token.
type Invitation struct {
	Role     pbs.HostRole `json:"role"`
	Admin    bool         `json:"admin,omitzero"`
	Replace  bool         `json:"replace,omitzero"`
	Lifetime pbs.Duration `json:"lifetime"`
	// Workstation makes compute nodes that vouch for nobody.
	Workstation bool `json:"workstation,omitzero"`
}

// Invited answers an Invitation.
type Invited struct {
	Token string `json:"token"`
}

// Join is a new host's request, the only one that needs no certificate.
type Join struct {
	Secret string       `json:"secret"`
	Name   string       `json:"name"`
	Role   pbs.HostRole `json:"role"`
	// Key is the host's public key.
	Key []byte `json:"key"`
	// Proof shows that the host has the secret half of Key.
	Proof []byte `json:"proof"`
	// Address and Level are those of a server.
	Address string `json:"address,omitzero"`
	Level   int    `json:"level,omitzero"`
}

// Joined answers a Join.
type Joined struct {
	// Certificate and Authority are in DER.
	Certificate []byte   `json:"certificate"`
	Authority   []byte   `json:"authority"`
	Epoch       uint64   `json:"epoch"`
	Servers     []string `json:"servers"`
	// AuthorityPEM has the authority's key too. Only a server gets it.
	AuthorityPEM []byte `json:"authority_pem,omitzero"`
}

// Removal shuts a host out or, with Tokens, cancels every token.
type Removal struct {
	Server string `json:"server,omitzero"`
	Node   string `json:"node,omitzero"`
	Tokens bool   `json:"tokens,omitzero"`
}

// DeadNode is an operator's word that nothing runs on a silent node.
type DeadNode struct {
	Node string `json:"node"`
}

// Members is the cluster's hosts as the leader sees them.
type Members struct {
	Epoch   uint64             `json:"epoch"`
	Level   int                `json:"level"`
	Servers []pbs.ServerStatus `json:"servers"`
	Nodes   []*pbs.Member      `json:"nodes,omitzero"`
}

// Compacted is the size of a server's files before and after compaction.
type Compacted struct {
	Before int64 `json:"before"`
	After  int64 `json:"after"`
}

// Invite makes a token.
func (c *Client) Invite(ctx context.Context, invitation Invitation) (*Invited, error) {
	return change[Invited](ctx, c, PathTokens, invitation)
}

// Join presents a token's secret.
func (c *Client) Join(ctx context.Context, join Join) (*Joined, error) {
	return change[Joined](ctx, c, PathJoin, join)
}

// Remove shuts a host out.
func (c *Client) Remove(ctx context.Context, removal Removal) error {
	_, err := change[struct{}](ctx, c, PathRemove, removal)
	return err
}

// DeclareDead gives up the runs of a silent node.
func (c *Client) DeclareDead(ctx context.Context, node string) error {
	_, err := change[struct{}](ctx, c, PathDead, DeadNode{Node: node})
	return err
}

// Members lists the hosts.
func (c *Client) Members(ctx context.Context) (*Members, error) {
	return fetch[Members](ctx, c, call{method: http.MethodGet, path: PathMembers})
}

// Self asks one server about itself. It tries once.
func (c *Client) Self(ctx context.Context) (*pbs.ServerStatus, error) {
	return fetchOnce[pbs.ServerStatus](ctx, c, call{method: http.MethodGet, path: PathSelf})
}

// Compact has this host's server give back the space that it no longer uses.
func (c *Client) Compact(ctx context.Context) (*Compacted, error) {
	return fetch[Compacted](ctx, c, call{method: http.MethodPost, path: PathCompact})
}

// Backup writes a backup of the cluster. A cut-off answer is an error.
func (c *Client) Backup(ctx context.Context, to io.Writer) error {
	return c.persist(ctx, func() error {
		r, err := c.exchange(ctx, call{method: http.MethodGet, path: PathBackup})
		if err != nil {
			return err
		}
		defer r.close()
		_, err = io.Copy(to, r.body)
		return err
	})
}
