package server

import (
	"cmp"
	"slices"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// mostGathered results go in one log entry, unless one node sends more at once.
const mostGathered = 512

// gatherer puts the reports that a wide job's nodes send together into one
// command. Each command makes a record that lists all the nodes, for the disk,
// the scheduler and the dispatcher, so one for each node would cost the square
// of the width.
type gatherer struct {
	// turn is held while a batch is committed, and the next fills meanwhile.
	turn sync.Mutex
	mu   sync.Mutex
	open *gathered
}

type gathered struct {
	// reports have one result each.
	reports []state.Report
	done    chan struct{}
	err     error
}

// commitReport returns once a node's results are committed.
func (l *leader) commitReport(node string, results []pbs.Result) error {
	commit := func(report *state.Report) error {
		_, err := l.apply(l.running, &state.Command{Report: report})
		return err
	}
	wide := false
	l.store.Read(func(view store.View) {
		wide = slices.ContainsFunc(results, func(result pbs.Result) bool {
			job := view.JobOf(result.Run)
			return job != nil && len(job.Run.Slots) > 1
		})
	})
	if wide {
		return l.reports.gather(node, results, commit)
	}
	return commit(&state.Report{Node: node, Results: results})
}

// gather adds results to the open batch. Whoever opened it commits it.
func (g *gatherer) gather(node string, results []pbs.Result, commit func(*state.Report) error) error {
	g.mu.Lock()
	opens := g.open == nil || len(g.open.reports)+len(results) > mostGathered
	if opens {
		g.open = &gathered{done: make(chan struct{})}
	}
	batch := g.open
	for one := range slices.Chunk(results, 1) {
		batch.reports = append(batch.reports, state.Report{Node: node, Results: one})
	}
	g.mu.Unlock()
	if !opens {
		<-batch.done
		return batch.err
	}

	g.turn.Lock()
	defer g.turn.Unlock()
	g.mu.Lock()
	if g.open == batch {
		g.open = nil
	}
	g.mu.Unlock()
	slices.SortStableFunc(batch.reports, func(a, b state.Report) int { return cmp.Compare(a.Results[0].Run, b.Results[0].Run) })
	report := batch.reports[0]
	report.Others = batch.reports[1:]
	batch.err = commit(&report)
	close(batch.done)
	return batch.err
}
