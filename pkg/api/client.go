package api

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Client calls the daemon on this host. Its methods return a *pbs.Error for a
// refusal and an *Unreachable when there is no answer. They ride through a
// restart of the server, and through a change of leader.
type Client struct {
	Conf
	// Patience lengthens the wait for an unreachable server.
	Patience time.Duration
	// Dial, if set, replaces the socket. Daemons reach the servers so.
	Dial func(context.Context) (net.Conn, error)
}

// Submit queues a job.
func (c *Client) Submit(ctx context.Context, submission *Submission) (*Submitted, error) {
	return change[Submitted](ctx, c, PathJobs, submission)
}

// Act applies an action to jobs, and returns the operands that it failed on.
func (c *Client) Act(ctx context.Context, action *pbs.Action) ([]pbs.Failure, error) {
	acted, err := c.ActAndHear(ctx, action)
	if err != nil {
		return nil, err
	}
	return acted.Failures, nil
}

// ActAndHear is Act with the whole answer.
func (c *Client) ActAndHear(ctx context.Context, action *pbs.Action) (*Acted, error) {
	return change[Acted](ctx, c, PathActions, action)
}

// Manage applies a qmgr directive.
func (c *Client) Manage(ctx context.Context, directive *pbs.Directive) (*Managed, error) {
	return change[Managed](ctx, c, PathManage, directive)
}

// Terminate stops the server.
func (c *Client) Terminate(ctx context.Context, termination Termination) error {
	_, err := change[struct{}](ctx, c, PathTerminate, termination)
	return err
}

// Jobs passes each job that the query selects to visit, in qstat's order.
// Named jobs come in the order given, with a Failure in the place of one that
// is unknown or, without History, finished.
func (c *Client) Jobs(ctx context.Context, query *Query, visit func(Listed) error) error {
	var visited []listedKey
	for restarts := 0; ; restarts++ {
		// A listing that was cut off starts again, and passes over what has been seen.
		skip := make(map[listedKey]int, len(visited))
		for _, key := range visited {
			skip[key]++
		}
		err := list(ctx, c, PathQuery, query, func(line Listed) error {
			key := line.key()
			if skip[key] > 0 {
				skip[key]--
				return nil
			}
			visited = append(visited, key)
			return visit(line)
		})
		if down, ok := errors.AsType[*Unreachable](err); !ok || !down.cutOff || restarts == mostRestarts {
			return err
		}
	}
}

const mostRestarts = 5

// listedKey tells the lines of one listing apart.
type listedKey struct {
	id   pbs.JobID
	text string
}

func (l Listed) key() listedKey {
	switch {
	case l.Job != nil:
		return listedKey{id: l.Job.ID}
	case l.Row != nil:
		return listedKey{text: l.Row.ID}
	case l.Failure != nil:
		return listedKey{text: l.Failure.Job}
	}
	return listedKey{}
}

// Wait returns once all the jobs have ended. Meanwhile it passes visit each
// job's status at the start, now and then as it changes, and at its end; or a
// Failure for one that is unknown. Once it has reached the server it outlasts
// any outage, after which it starts again and so may repeat a status.
func (c *Client) Wait(ctx context.Context, jobs []pbs.Ref, visit func(Listed) error) error {
	reached := false
	for {
		err := list(ctx, c, PathWait, Wait{Jobs: jobs}, func(line Listed) error {
			reached = true
			return visit(line)
		})
		if down, ok := errors.AsType[*Unreachable](err); !ok || !reached && !down.cutOff {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(longestPause):
		}
	}
}

// Cluster returns the settings and load of the server and its queues.
func (c *Client) Cluster(ctx context.Context) (*pbs.ClusterStatus, error) {
	return fetch[pbs.ClusterStatus](ctx, c, call{method: http.MethodGet, path: PathCluster})
}

// Nodes returns every node, in the order in which jobs are placed on them.
func (c *Client) Nodes(ctx context.Context) ([]pbs.NodeStatus, error) {
	nodes, err := fetch[[]pbs.NodeStatus](ctx, c, call{method: http.MethodGet, path: PathNodes})
	if err != nil {
		return nil, err
	}
	return *nodes, nil
}
