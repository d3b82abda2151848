package handover_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestAFlexibleJobGoesToAPeerOnlyIfItEndsSoonerThere(t *testing.T) {
	home, host, s := peers(t, []int{8}, 3)
	home.Start(home.roamer("-l ncpus=8", "-l walltime=10:00"))
	// Eight CPUs in ten minutes end sooner than three now, unless the job is short.
	home.roamer("-l ncpus=1-8", "-l walltime=10:00:00")
	s.expectLent()
	short := home.roamer("-l ncpus=1-8", "-l walltime=10:00")
	s.expectLent(short.String())
	here, there := home.Get(short).Spec.Request, host.guests(home)[0].Spec.Request
	if here.List.N(pbs.ResCPUs) != 3 || there.List.N(pbs.ResCPUs) != 3 {
		t.Errorf("the job has select=%s at home and %s at the host, want the three CPUs that were offered", here.Select(), there.Select())
	}
}
