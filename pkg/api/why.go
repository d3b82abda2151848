package api

import (
	"context"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// PathWhy is followed by a job's id, and answers with a pbs.Story.
const PathWhy = "/v1/why/"

// Why tells why a job waits.
func (c *Client) Why(ctx context.Context, job pbs.Ref) (*pbs.Story, error) {
	return fetch[pbs.Story](ctx, c, call{method: http.MethodGet, path: PathWhy + job.String()})
}
