package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// A jobPrinter is one of qstat's layouts for jobs.
type jobPrinter interface {
	// view is what print needs from the server.
	view() api.View
	print(line api.Listed)
	// finish is called only if the server has answered in full.
	finish()
}

func (r *qstatReport) run(ctx context.Context, operands []string) error {
	forJobs := count(r.queues, r.queueLimits, r.server) == 0
	// The server's comment would break the six fields that programs expect of
	// every line of the default table, so only people get it there.
	showComment := r.alternateTable() || !r.full && cli.IsTerminal(r.outcome.Command.OutOrStdout())
	var cluster *pbs.ClusterStatus
	var err error
	if !forJobs || showComment || r.executionOnly {
		if cluster, err = r.client.Cluster(ctx); err != nil {
			return err
		}
	}
	switch {
	case r.server:
		err = r.showServers(ctx, cluster, operands)
	case !forJobs:
		err = r.showQueues(ctx, cluster, operands)
	case showComment:
		err = r.showJobs(ctx, cluster, r.printer(heading(cluster, r.client.Server, operands)), operands)
	default:
		err = r.showJobs(ctx, cluster, r.printer(r.client.Server, ""), operands)
	}
	return cmp.Or(err, r.outcome.Err())
}

// heading is the server that a table is of, and its comment: a peer, if the first operand is its queue.
func heading(cluster *pbs.ClusterStatus, own string, operands []string) (server, comment string) {
	if selected := selections(operands, false); len(selected) > 0 {
		_, site, _ := strings.Cut(selected[0].destination, "@")
		if peer := cluster.Config.Peer(site); peer != nil {
			return peer.Name, ""
		}
	}
	return own, cluster.Config.Server.Comment
}

func (r *qstatReport) printer(server, serverComment string) jobPrinter {
	switch {
	case r.fullListing():
		return fullJobs{r.listing("Job Id: ", "Jobs")}
	case r.alternateTable():
		return &alternateTable{out: r.out, options: r.qstatOptions, server: server, comment: serverComment, now: r.now}
	}
	return &defaultTable{out: r.out, wide: r.wide, percent: r.percent, comment: serverComment}
}

// showJobs needs cluster only for -e.
func (r *qstatReport) showJobs(ctx context.Context, cluster *pbs.ClusterStatus, printer jobPrinter, operands []string) error {
	visit := func(line api.Listed) error {
		if line.Failure != nil {
			r.failJob(*line.Failure)
		} else if r.wants(cluster, rowOf(line)) {
			printer.print(line)
		}
		return nil
	}
	for _, selected := range selections(operands, r.sorted) {
		if selected.malformed != nil {
			r.outcome.Failf(1, "%v", selected.malformed)
			continue
		}
		err := r.client.Jobs(ctx, r.query(selected, printer.view()), visit)
		if refusal, ok := errors.AsType[*pbs.Error](err); ok && refusal.Code == pbs.ErrUnknownQueue {
			r.outcome.Failf(refusal.Code.ExitStatus(), "%v", refusal.On("destination "+selected.destination))
		} else if err != nil {
			return err
		}
	}
	printer.finish()
	return nil
}

func (r *qstatReport) query(selected selection, view api.View) *api.Query {
	query := &api.Query{Jobs: selected.jobs, Queue: selected.destination, Users: r.users, History: r.history || r.finished, Subjobs: r.subjobs, View: view}
	switch {
	case r.idle:
		query.States = string(pbs.Queued + pbs.Held + pbs.Waiting)
	case r.active:
		query.States = string(pbs.Running + pbs.Suspended)
	case r.finished:
		query.States = string(pbs.Finished + pbs.Expired)
	}
	return query
}

// wants applies the filters that the server does not have.
func (r *qstatReport) wants(cluster *pbs.ClusterStatus, job pbs.JobRow) bool {
	if r.arrays && (!strings.Contains(job.ID, "[") || isArray(job) == r.subjobs) || r.hideEnded && job.State.Ended() {
		return false
	}
	if !r.executionOnly {
		return true
	}
	queue := cluster.Config.Queue(job.Queue)
	return queue == nil || queue.Type == pbs.ExecutionQueue
}

func (r *qstatReport) failJob(failure pbs.Failure) {
	if code := failure.Error.Code; code == pbs.ErrJobFinished {
		r.outcome.Failf(code.ExitStatus(), "%s %s, use -x or -H to obtain historical job information", failure.Job, code.Text())
	} else {
		r.outcome.Fail(failure)
	}
}

// selection is what one query asks for: jobs, a destination or, if it is
// empty, everything. Or else it stands for a malformed operand.
type selection struct {
	jobs        []pbs.Ref
	destination string
	malformed   error
}

// selections keeps the operands in order, with neighbouring jobs in one query.
func selections(operands []string, sorted bool) (all []selection) {
	if len(operands) == 0 {
		return []selection{{}}
	}
	for _, operand := range operands {
		// An empty operand, as from an unset variable, is a malformed id.
		if operand = strings.TrimSpace(operand); operand != "" && (operand[0] < '0' || operand[0] > '9') {
			all = append(all, selection{destination: operand})
		} else if ref, err := pbs.ParseRef(operand); err != nil {
			all = append(all, selection{malformed: err})
		} else if last := len(all) - 1; last >= 0 && all[last].jobs != nil {
			all[last].jobs = append(all[last].jobs, ref)
		} else {
			all = append(all, selection{jobs: []pbs.Ref{ref}})
		}
	}
	if sorted {
		for _, selected := range all {
			slices.SortStableFunc(selected.jobs, compareRefs)
		}
	}
	return all
}

func compareRefs(a, b pbs.Ref) int {
	first, _ := a.ID()
	second, _ := b.ID()
	return first.Compare(second)
}

// rowOf is the summary of a listed job, in whichever view it came.
func rowOf(line api.Listed) pbs.JobRow {
	if line.Row != nil {
		return *line.Row
	}
	job := line.Job
	return pbs.JobRow{ID: job.ID.At(job.Server), Name: job.Spec.Name, Owner: job.Spec.Owner, State: job.State, Queue: job.Queue}
}

func isArray(job pbs.JobRow) bool { return strings.Contains(job.ID, "[]") }

// fullJobs is -f.
type fullJobs struct{ listing }

func (fullJobs) view() api.View { return api.ViewFull }

func (f fullJobs) print(line api.Listed) {
	f.record(line.Job.ID.At(line.Job.Server), jobattr.List(line.Job))
}

// find is the value of the attribute with that full name.
func find(attributes []pbs.Attribute, fullName string) (pbs.Value, bool) {
	name, resource, _ := strings.Cut(fullName, ".")
	for _, attribute := range attributes {
		if attribute.Name == name && attribute.Resource == resource {
			return attribute.Value, true
		}
	}
	return pbs.Value{}, false
}
