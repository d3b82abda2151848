package server

import (
	"net/http"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/fairshare"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

func (l *leader) editUsage(c *call, edit *fairshare.Edit, command *state.Command) (struct{}, error) {
	command.Usage = edit
	_, err := l.apply(c.Context(), command)
	return struct{}{}, err
}

func (l *leader) getFairShare(c *call) error {
	done, err := c.share.list(c.Context())
	defer done()
	if err != nil {
		return link.Retry{Cause: err}
	}
	var report *fairshare.Report
	var seesAll bool
	names := slices.Compact(slices.Sorted(slices.Values(c.URL.Query()["name"])))
	l.describing(c.caller, func(d *describer) {
		report, seesAll = d.view.Standings(d.now, names...), d.view.Config().Server.QueryOtherJobs || d.caller.Role >= pbs.OperatorRole
	})
	if !seesAll && (report.Entity == pbs.ShareByUser || report.Entity == pbs.ShareByGroupAndUser) {
		report.Standings = withoutOtherUsers(report.Standings, c.caller.User)
	}
	link.Respond(c.w, http.StatusOK, report)
	return nil
}

func withoutOtherUsers(standings []fairshare.Standing, user string) (kept []fairshare.Standing) {
	for at, standing := range standings {
		group := standing.Name == pbs.ShareUnknown && standing.Depth == 1 || at+1 < len(standings) && standings[at+1].Depth > standing.Depth
		if group || standing.Name == user || strings.HasSuffix(standing.Name, ":"+user) {
			kept = append(kept, standing)
		}
	}
	return kept
}
