package peer

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestASiteWithoutAddressesLeavesNoFailureToWaitOut(t *testing.T) {
	f := &Federation{routes: map[string]*route{}}
	if _, err := f.open(t.Context(), pbs.Site{Name: "b"}); err == nil || len(f.routes) > 0 {
		t.Errorf("the error is %v, and the routes are %v", err, f.routes)
	}
}
