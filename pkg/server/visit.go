package server

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// visit gets a user the overview of a peer.
func (l *leader) visit(c *call, visit *api.Visit) error {
	overview, err := api.CallOnce[api.Overview](c.Context(), l.peers.Client(visit.Site), api.PathSiteOverview, api.Visitor{User: c.caller.User, Nodes: visit.Nodes})
	if err != nil {
		return fromPeer(err)
	}
	if cluster := overview.Cluster; cluster.Config == nil || len(cluster.QueueLoads) != len(cluster.Config.Queues) {
		return pbs.ErrSystem.Because("site %s gave an answer that makes no sense", visit.Site)
	}
	link.Respond(c.w, http.StatusOK, overview)
	return nil
}

// fromPeer keeps a peer's outage from passing for one of this cluster.
func fromPeer(err error) error {
	if down, ok := errors.AsType[*api.Unreachable](err); ok {
		return pbs.ErrUnavailable.Because("site %s cannot be reached: %v", down.Server, pbs.Hearsay(down.Cause.Error()))
	}
	if refusal, ok := errors.AsType[*pbs.Error](err); ok {
		return refusal.Code.Because("%s", pbs.Hearsay(cmp.Or(refusal.Detail, refusal.Message)))
	}
	return err
}

// listAnywhere passes a query for QUEUE@SITE on to that peer.
func (l *leader) listAnywhere(c *call, query *api.Query) error {
	queue, site, _ := strings.Cut(query.Queue, "@")
	if settings, _ := l.peers.Settings(); settings.Config.Peer(site) == nil {
		return l.list(c, query)
	}
	query.Queue = queue
	var lines *lineWriter
	err := l.peers.Client(site).VisitorsJobs(c.Context(), &api.Visitor{User: c.caller.User, Query: *query}, func(line api.Listed) error {
		if lines == nil {
			lines = l.newLineWriter(c)
		}
		return lines.encoder.Encode(line)
	})
	switch {
	case lines == nil:
		return fromPeer(err)
	case err != nil:
		// An answer that ended in good order would pass for the whole list.
		panic(http.ErrAbortHandler)
	}
	lines.flush()
	return nil
}

// asVisitor is the caller that a peer's user is here: the mapped user, with no
// groups, and with no role whatever the settings give that name.
func (l *leader) asVisitor(c *peerCall, user string) (caller pbs.Caller, err error) {
	if err := l.confirm(c.Context()); err != nil {
		return caller, err
	}
	ours, mapped := c.peer.LocalUser(user)
	if !mapped {
		return caller, pbs.ErrUnauthorized.Because("site %s has no account for user %s of %s: its admin can add one to the peer's users", l.identity.Cluster(), pbs.Excerpt(user), c.peer.Name)
	}
	caller = pbs.Caller{User: ours, Host: c.peer.Name}
	l.store.Read(func(view store.View) { err = checkServerLists(&view.Config().Server, caller) })
	return caller, err
}

func (l *leader) listForVisitor(c *peerCall) error {
	visitor, err := decodeBody[api.Visitor](c.w, c.Request, maxJoinBytes)
	if err != nil {
		return err
	}
	caller, err := l.asVisitor(c, visitor.User)
	if err != nil {
		return err
	}
	if len(visitor.Query.Jobs) > 0 {
		return pbs.ErrInvalidRequest.Because("a peer's user can list jobs, but not name them")
	}
	return l.list(&call{Request: c.Request, w: c.w, caller: caller, share: l.shares.of(caller.User), visitor: &visitorOf{c.peer.Name, visitor.User}}, &visitor.Query)
}

// visitorOf is a peer's user, by the name that they have there.
type visitorOf struct{ site, user string }

// maySee allows a visitor the jobs of their account here. Several may share it,
// so of those from peers only their own. A nil visitor is a local user.
func (v *visitorOf) maySee(caller pbs.Caller, job *pbs.Job) bool {
	return v == nil || caller.Owns(job.Spec) && (job.Guest == nil || job.Guest.Site == v.site && job.Guest.Owner == v.user)
}

// showOverview builds its answer from chosen fields, so that no setting that is added later leaks.
func (l *leader) showOverview(c *peerCall, visitor *api.Visitor) (overview api.Overview, err error) {
	if _, err := l.asVisitor(c, visitor.User); err != nil {
		return overview, err
	}
	l.store.Read(func(view store.View) {
		config := view.Config()
		shown := func(list pbs.Resources) pbs.Resources {
			for _, def := range config.Resources {
				if def.Invisible() {
					list = list.Without(def.Name)
				}
			}
			return list
		}
		bounds := func(rules pbs.Rules) pbs.Rules {
			return pbs.Rules{Defaults: shown(rules.Defaults), Min: shown(rules.Min), Max: shown(rules.Max)}
		}
		cluster := &overview.Cluster
		cluster.Host, cluster.Config = config.Name, &pbs.Config{Name: config.Name}
		cluster.Config.Server.Rules, cluster.Config.Server.Scheduling, cluster.Config.Server.DefaultQueue = bounds(config.Server.Rules), config.Server.Scheduling, config.Server.DefaultQueue
		load, loads := view.Loads()
		cluster.Load = pbs.Load{Counts: load.Counts, Assigned: shown(load.Assigned)}
		for at, q := range config.Queues {
			cluster.Config.Queues = append(cluster.Config.Queues, &pbs.Queue{Name: q.Name, Type: q.Type, Rules: bounds(q.Rules), Enabled: q.Enabled, Started: q.Started, PeerExport: q.PeerExport})
			cluster.QueueLoads = append(cluster.QueueLoads, pbs.Load{Counts: loads[at].Counts, Assigned: shown(loads[at].Assigned)})
		}
		for _, host := range view.Hosts() {
			if visitor.Nodes {
				status := view.NodeStatus(host)
				overview.Nodes = append(overview.Nodes, pbs.NodeStatus{Node: pbs.Node{Name: host.Name, Up: host.Up, Offline: host.Offline, Detected: shown(host.Has)}, States: status.States, Assigned: shown(status.Assigned)})
			}
		}
	})
	return overview, nil
}
