package api

import (
	"context"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The paths by which processes get into a running job.
const (
	PathGuests   = "/v1/jobs/guests"
	PathAttach   = "/v1/jobs/attach"
	PathPresence = "/v1/nodes/presence"
)

// Guest asks for an agent inside the caller's job, which then goes to the meeting.
type Guest struct {
	Job pbs.Ref `json:"job"`
	// Node is empty for the first.
	Node    string  `json:"node,omitzero"`
	Meeting Meeting `json:"meeting"`
	// Patient waits for a suspended job, as the job's own commands must.
	Patient bool `json:"patient,omitzero"`
}

// Admitted answers a Guest.
type Admitted struct {
	Node string `json:"node"`
}

// Attachment makes a process on the caller's node part of the caller's job.
type Attachment struct {
	Job pbs.Ref `json:"job"`
	PID int     `json:"pid"`
	// Patient is as in Guest.
	Patient bool `json:"patient,omitzero"`
}

// Presence is the users who have a job on a node.
type Presence struct {
	Users []string `json:"users"`
}

// AdmitGuest returns once the agent has been started.
func (c *Client) AdmitGuest(ctx context.Context, guest Guest) (*Admitted, error) {
	return change[Admitted](ctx, c, PathGuests, guest)
}

// Attach returns once the process belongs to the job.
func (c *Client) Attach(ctx context.Context, attachment Attachment) error {
	_, err := change[struct{}](ctx, c, PathAttach, attachment)
	return err
}

// Presence says who has a job on this host. Only its root may ask.
func (c *Client) Presence(ctx context.Context) (*Presence, error) {
	return fetch[Presence](ctx, c, call{method: http.MethodGet, path: PathPresence})
}
