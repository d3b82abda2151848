package api

import (
	"context"
	"net"
	"net/http"
)

// PathMeeting joins two processes of one user, on any hosts, that both ask for
// the same meeting. The leader writes one byte to each once both are there, and
// from then on passes their bytes across.
const PathMeeting = "/v1/meetings"

// The headers of a request for a meeting.
const (
	MeetingHeader = "Peerbatch-Meeting"
	SideHeader    = "Peerbatch-Side"
)

// The agent is the process in a job that starts others there. It gets its
// meeting in a variable, since anyone can read a command line.
const (
	AgentProgram    = "pbs_agent"
	MeetingVariable = "PBS_MEETING"
)

// The agent's one argument.
const (
	// AgentHold does nothing, and so stands for a job on all nodes but its first.
	AgentHold = "hold"
	// AgentGuest serves tasks until its caller leaves, and ends as the last did.
	// It is also the top process of an interactive job.
	AgentGuest = "guest"
)

// Meeting is a secret that two processes share.
type Meeting string

// Side tells the two apart, so that one that comes again replaces itself.
type Side string

// The sides. The caller is who made the meeting up.
const (
	Caller Side = "caller"
	Callee Side = "callee"
)

// Meet takes a place at a meeting. It tries once.
func (c *Client) Meet(ctx context.Context, meeting Meeting, side Side) (net.Conn, error) {
	return c.Upgrade(ctx, PathMeeting, http.Header{MeetingHeader: {string(meeting)}, SideHeader: {string(side)}})
}
