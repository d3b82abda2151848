package mom

import (
	"reflect"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func runIDs(hello *api.Hello) (ids []pbs.RunID) {
	for _, run := range hello.Runs {
		ids = append(ids, run.ID)
	}
	return ids
}

func TestHelloDescribesRunsAsTheyWereOrdered(t *testing.T) {
	r := newRig(t)
	r.startMom()
	want := []pbs.NotedRun{
		{ID: 1, Job: pbs.SubjobID(40, 3), Nodes: []string{"node1", "node2", "node1"}, Started: 1000},
		{ID: 2, Job: pbs.JobID{Seq: 41}, Nodes: []string{"node1"}, Started: 2000},
	}
	for i, commands := range []string{"echo $$ > pid; exec sleep 300", "true"} {
		order := r.order(api.Control{Run: want[i].ID}, commands)
		job := order.Start.Job
		job.ID, job.Run.Started = want[i].Job, want[i].Started
		for _, node := range want[i].Nodes {
			job.Run.Slots = append(job.Run.Slots, pbs.Slot{Node: node})
		}
		r.session.Send(order)
	}
	r.pid("pid")
	r.expect(2, 0)
	r.crash(func(uint64, map[string]any) {})
	boot, err := proc.BootID()
	r.must(err)
	if got := r.startMom(); !reflect.DeepEqual(got.Runs, want) || got.Boot != boot {
		t.Errorf("got %+v, want %+v of boot %s", got, want, boot)
	}
}
