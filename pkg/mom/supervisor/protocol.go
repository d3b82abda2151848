package supervisor

import (
	"path/filepath"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Protocol numbers the messages below. A mom that finds another number has
// to wait until Upgrade succeeds.
const Protocol = 2

// Socket is where the supervisor of that folder listens. It serves one mom at
// a time: a new connection ends the one before.
func Socket(dir string) string { return filepath.Join(dir, "supervisor.sock") }

// Order is one message to the supervisor, with the meaning of api.ToNode.
type Order struct {
	Start    *Start        `json:"start,omitzero"`
	Control  *api.Control  `json:"control,omitzero"`
	Forget   []pbs.RunID   `json:"forget,omitzero"`
	Delivery *api.Delivery `json:"delivery,omitzero"`
	Guest    *Guest        `json:"guest,omitzero"`
	// Yield says whether a workstation's owner is at work.
	Yield *bool `json:"yield,omitzero"`
}

// Guest starts the Program of a Plan as one more process of a run that is going.
// It is answered, and made only once, like a Delivery with that ID.
type Guest struct {
	ID   string       `json:"id"`
	Run  pbs.RunID    `json:"run"`
	Plan *launch.Plan `json:"plan"`
}

// Start has a Plan, or the Failure to draw one up, which is noted like any other result.
type Start struct {
	Run     pbs.NotedRun    `json:"run"`
	Control api.Control     `json:"control"`
	Plan    *launch.Plan    `json:"plan,omitzero"`
	Failure *launch.Failure `json:"failure,omitzero"`
}

// Report is one message from the supervisor. The first on a connection has a
// Hello with Journal, Boot and Runs, drawn up after the last order of the connection before.
type Report struct {
	Protocol int `json:"protocol,omitzero"`
	api.FromNode
}
