package server

import (
	"net/http"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

func (l *leader) getResources(c *call) error {
	done, err := c.share.list(c.Context())
	defer done()
	if err != nil {
		return link.Retry{Cause: err}
	}
	names, operator := c.URL.Query()["name"], c.caller.Role >= pbs.OperatorRole
	shown := func(def pbs.ResourceDef) bool { return operator || !def.Invisible() }
	var survey *state.Survey
	var config *pbs.Config
	var records int
	l.describing(c.caller, func(d *describer) {
		config, records = d.view.Config(), d.view.Records()
		if err = checkCounted(config, names, shown); err == nil {
			survey = d.view.Survey(func(def pbs.ResourceDef) bool {
				return shown(def) && (names == nil || slices.Contains(names, def.Name))
			})
		}
	})
	if err != nil {
		return err
	}
	// A job costs far less here than as a row of a listing.
	if err := c.share.spend(c.Context(), min(records/20, pacedRows)); err != nil {
		return link.Retry{Cause: err}
	}
	found := survey.Descriptors(func(job *pbs.Job) bool { return config.Server.QueryOtherJobs || operator || c.caller.Owns(job.Spec) })
	descriptors := []pbs.Descriptor{}
	for _, descriptor := range found {
		if names != nil || descriptor.Pool || descriptor.Total > 0 || descriptor.Blocked > 0 {
			descriptors = append(descriptors, descriptor)
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(found, func(d pbs.Descriptor) bool { return d.Name == name }) {
			return pbs.ErrInvalidRequest.Because("neither the server nor a queue has resources_available.%s, so jobs may use any amount", name)
		}
	}
	link.Respond(c.w, http.StatusOK, descriptors)
	return nil
}

// checkCounted refuses names that have no descriptor.
func checkCounted(config *pbs.Config, names []string, shown func(pbs.ResourceDef) bool) error {
	var counted []string
	for _, def := range slices.Concat(pbs.BuiltinResources, config.Resources) {
		if def.Pooled() && shown(def) {
			counted = append(counted, def.Name)
		}
	}
	for _, name := range names {
		if !slices.Contains(counted, name) {
			return pbs.ErrUnknownResource.Because("%.100q is no resource that jobs use up: name one of %.500s", name, strings.Join(counted, ", "))
		}
	}
	return nil
}
