package server

import (
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

func TestReportsThatComeDuringACommitShareTheNext(t *testing.T) {
	const nodes = 20
	var g gatherer
	var senders sync.WaitGroup
	begun, release, lost := make(chan struct{}), make(chan struct{}), errors.New("the lead was lost")
	senders.Go(func() {
		_ = g.gather("first", []pbs.Result{{Run: 1}}, func(*state.Report) error {
			close(begun)
			<-release
			return nil
		})
	})
	<-begun
	var commands [][]pbs.RunID
	for node := range nodes {
		senders.Go(func() {
			err := g.gather(strconv.Itoa(node), []pbs.Result{{Run: 2}, {Run: 1}}, func(report *state.Report) error {
				runs := []pbs.RunID{report.Results[0].Run}
				for _, other := range report.Others {
					runs = append(runs, other.Results[0].Run)
				}
				commands = append(commands, runs)
				return lost
			})
			if !errors.Is(err, lost) {
				t.Errorf("node %d was told %v, so it would not send its results again", node, err)
			}
		})
	}
	for full := false; !full; time.Sleep(time.Millisecond) {
		g.mu.Lock()
		full = g.open != nil && len(g.open.reports) == 2*nodes
		g.mu.Unlock()
	}
	close(release)
	senders.Wait()
	if len(commands) != 1 || len(commands[0]) != 2*nodes || !slices.IsSorted(commands[0]) {
		t.Errorf("the commands have the runs %v, want one with them all in order", commands)
	}
}
