package request

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Restate is asks that give the same chunks, placement and limits at a site
// with other defaults.
func Restate(request *pbs.Request, config *pbs.Config) []pbs.Ask {
	r := resolver{chunks: request.Chunks, form: pbs.ResSelect}
	asked := []pbs.Ask{{Name: pbs.ResSelect, Value: r.formatSelect()}}
	spent := []string{pbs.ResSelect, pbs.ResNodes, pbs.ResNodeCount, resMinWalltime, resMaxWalltime, resSoftWalltime}
	for _, resource := range request.List {
		if def, defined := config.Resource(resource.Name); defined && !def.PerChunk() && resource.Text != "" && !slices.Contains(spent, def.Name) {
			asked = append(asked, pbs.Ask{Name: resource.Name, Value: resource.Text})
		}
	}
	return asked
}
