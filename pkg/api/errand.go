package api

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// An errand is a helper that a host's daemon starts as a job's user, to read or
// write that job's files for whoever comes to its meeting. The leader alone
// draws errands up, from the job's record.
const (
	// PathExchange is how a run on a node asks for its files on the submit host.
	PathExchange = "/v1/files/exchange"
	PathPeek     = "/v1/files/peek"
	PathFetch    = "/v1/files/fetch"
	// PathErrand is how the leader gives an errand to another server.
	PathErrand = "/v1/files/errand"
)

// OpenMeeting starts the name of a meeting whose two ends may be different
// users, as when a manager looks at a job's output.
const OpenMeeting = "open:"

// HomeMark stands for the user's home directory in an errand's paths, since only
// the host knows where that is. No real path holds it.
const HomeMark = "/\x00home"

// Errand has exactly one of its pointers set.
type Errand struct {
	Meeting Meeting `json:"meeting"`
	User    string  `json:"user"`
	Group   string  `json:"group,omitzero"`
	// Root lets the helper have user id 0.
	Root   bool      `json:"root,omitzero"`
	Umask  *int      `json:"umask,omitzero"`
	Job    pbs.JobID `json:"job"`
	Server string    `json:"server"`
	// Site is the job's home, if it is a guest.
	Site string `json:"site,omitzero"`

	Exchange *Exchange `json:"exchange,omitzero"`
	Peek     *Peek     `json:"peek,omitzero"`
	Fetch    *Fetch    `json:"fetch,omitzero"`
}

// Exchange is all that a run may read and write on the submit host.
type Exchange struct {
	Outputs map[pbs.Stream]pbs.Text `json:"outputs,omitzero"`
	Append  bool                    `json:"append,omitzero"`
	// StageIn and StageOut go by their place in the job's lists.
	StageIn  map[int]pbs.Text    `json:"stagein,omitzero"`
	StageOut map[int]pbs.Staging `json:"stageout,omitzero"`
}

// Peek reads one stream of a run from the spool, or else from Path.
type Peek struct {
	Run    pbs.RunID  `json:"run"`
	Stream pbs.Stream `json:"stream"`
	Path   pbs.Text   `json:"path"`
	// Of Landmarks, if there are any, Path's must be in sight for it to be the job's file.
	Landmarks []pbs.Landmark `json:"landmarks,omitzero"`
	Follow    bool           `json:"follow,omitzero"`
}

// Fetch hands over what a node has kept of a job, or of an array's subjobs.
type Fetch struct {
	// Going are the runs whose files are still in use.
	Going []pbs.RunID `json:"going,omitzero"`
}

// ErrandOutcome says whether the helper has been started.
type ErrandOutcome struct {
	Meeting Meeting `json:"meeting"`
	Problem string  `json:"problem,omitzero"`
	// Passing marks a Problem that may be gone at the next try.
	Passing bool `json:"passing,omitzero"`
}

// PeekRequest asks for a job's output on its node, or on the submit host.
type PeekRequest struct {
	Job          pbs.Ref    `json:"job"`
	Stream       pbs.Stream `json:"stream"`
	Follow       bool       `json:"follow,omitzero"`
	OnSubmitHost bool       `json:"on_submit_host,omitzero"`
}

// FetchRequest asks a node for the caller's files. It needs no record of the job.
type FetchRequest struct {
	Job  pbs.Ref `json:"job"`
	Node string  `json:"node"`
}

// ExchangeRequest comes from the node that has the run.
type ExchangeRequest struct {
	Run pbs.RunID `json:"run"`
	// Ended means that no process of the run is left on the node.
	Ended bool `json:"ended,omitzero"`
}

// Appointment is where a helper waits, as the Callee.
type Appointment struct {
	Meeting Meeting `json:"meeting"`
	Host    string  `json:"host"`
}

// Exchange has the submit host serve a run's files.
func (c *Client) Exchange(ctx context.Context, request ExchangeRequest) (*Appointment, error) {
	return appoint(ctx, c, PathExchange, request)
}

// Peek has a host serve a job's output.
func (c *Client) Peek(ctx context.Context, request PeekRequest) (*Appointment, error) {
	return appoint(ctx, c, PathPeek, request)
}

// Fetch has a node serve what it has kept.
func (c *Client) Fetch(ctx context.Context, request FetchRequest) (*Appointment, error) {
	return appoint(ctx, c, PathFetch, request)
}

// appoint needs no request id: a helper that nobody meets goes away.
func appoint[Request any](ctx context.Context, c *Client, path string, request Request) (*Appointment, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return fetch[Appointment](ctx, c, call{method: http.MethodPost, path: path, body: body})
}

// Assign gives a server an errand. It tries once.
func (c *Client) Assign(ctx context.Context, errand *Errand) (*ErrandOutcome, error) {
	body, err := json.Marshal(errand)
	if err != nil {
		return nil, err
	}
	return fetchOnce[ErrandOutcome](ctx, c, call{method: http.MethodPost, path: PathErrand, body: body})
}
