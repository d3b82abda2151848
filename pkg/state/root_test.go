package state_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func TestASubmissionCannotClaimToBeRoots(t *testing.T) {
	job, err := statetest.New(t).Draft(statetest.Alice, &state.Submit{Spec: &pbs.Spec{Name: "job", Root: true}}, 1)
	if err != nil || job.Spec.Root {
		t.Errorf("got %+v and %v", job, err)
	}
}
