package api

import (
	"context"
	"net/http"
	"net/url"

	"github.com/peerbatch/peerbatch/pkg/fairshare"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Both paths take any number of ?name=NAME with GET.
const (
	PathFairShare = "/v1/fairshare"
	PathResources = "/v1/resources"
)

func naming(path string, names []string) call {
	return call{method: http.MethodGet, path: path, query: url.Values{"name": names}}
}

// FairShare returns the tree of shares with everyone's usage. The entities
// named are in it even if they have neither.
func (c *Client) FairShare(ctx context.Context, also ...string) (*fairshare.Report, error) {
	return fetch[fairshare.Report](ctx, c, naming(PathFairShare, also))
}

// EditUsage changes the usage that fair share goes by.
func (c *Client) EditUsage(ctx context.Context, edit *fairshare.Edit) error {
	_, err := change[struct{}](ctx, c, PathFairShare, edit)
	return err
}

// Resources describes the named resources, or all that the cluster has or lacks.
func (c *Client) Resources(ctx context.Context, names []string) ([]pbs.Descriptor, error) {
	descriptors, err := fetch[[]pbs.Descriptor](ctx, c, naming(PathResources, names))
	if err != nil {
		return nil, err
	}
	return *descriptors, nil
}
