package mom

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestSlowLookUpHoldsOnlyItsOwnRuns(t *testing.T) {
	found, sent := make(chan struct{}), make(chan supervisor.Order, 10)
	d := newDispatcher(func(start *api.Start) *supervisor.Start {
		if start.Job.Spec.Owner == "slow" {
			<-found
		}
		return &supervisor.Start{Control: start.Control}
	}, func(order supervisor.Order) { sent <- order })
	start := func(id pbs.RunID, user string) {
		d.dispatch(api.ToNode{Start: &api.Start{Job: &pbs.Job{Spec: &pbs.Spec{Owner: user}, Run: &pbs.Run{ID: id}}}})
	}
	start(1, "slow")
	start(2, "slow")
	d.dispatch(api.ToNode{Delivery: &api.Delivery{Run: 1}})
	d.dispatch(api.ToNode{Control: &api.Control{Run: 1, Stop: true}})
	d.dispatch(api.ToNode{Forget: []pbs.RunID{2}})
	start(3, "quick")
	if forget, quick := <-sent, <-sent; forget.Forget == nil || quick.Start == nil || quick.Start.Control.Run != 3 {
		t.Fatalf("got %+v and %+v", forget, quick)
	}
	close(found)
	d.wait()
	if slow, delivery := <-sent, <-sent; slow.Start == nil || slow.Start.Control != (api.Control{Run: 1, Stop: true}) || delivery.Delivery == nil || len(sent) > 0 {
		t.Errorf("got %+v, %+v and %d more", slow, delivery, len(sent))
	}
}
