package jobattr

import (
	"cmp"
	"errors"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

func setObjective(e edit, value string) error {
	switch objective := pbs.Objective(strings.ToLower(value)); objective {
	case "", pbs.FinishSoonest, pbs.UseLeast:
		e.Objective = objective
		return nil
	}
	return errors.New("write soonest, to finish soonest, or least, to use the least CPU time")
}

func objective(j *status) pbs.Value {
	return only(j.Spec.Choices != nil || j.Spec.Objective != "", text(cmp.Or(j.Spec.Objective, pbs.FinishSoonest)))
}

func checkFlexible(spec *pbs.Spec) *pbs.Error {
	if spec.Deadline != 0 && request.IsFlexible(spec.Asked) {
		return pbs.ErrBadValue.Because("a deadline is promised for one shape: leave it out, or ask for the shape that qsub --dry-run shows to end first")
	}
	return nil
}
