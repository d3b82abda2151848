package jobattr

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

var dependKinds = []pbs.DependKind{
	pbs.After, pbs.AfterOK, pbs.AfterNotOK, pbs.AfterAny,
	pbs.Before, pbs.BeforeOK, pbs.BeforeNotOK, pbs.BeforeAny, pbs.On, pbs.RunOne,
}

// parseDependKind also reads Torque's afterokarray, afterstartarray and their kin.
func parseDependKind(word string) (kind pbs.DependKind, onArray bool, err error) {
	plain, onArray := strings.CutSuffix(strings.ToLower(strings.TrimSpace(word)), "array")
	if onArray {
		plain = strings.TrimSuffix(plain, "start")
	}
	kind = pbs.DependKind(plain)
	if !slices.Contains(dependKinds, kind) || onArray && kind.Mirror() == kind {
		return "", false, fmt.Errorf("%q is no kind of dependency; write afterok, afternotok, afterany, after, their before forms, on or runone, then :JOBID", pbs.Excerpt(word))
	}
	return kind, onArray, nil
}

// setDepend reads KIND:ID[:ID...][,KIND:...]. A condition that is given twice
// counts once.
func setDepend(e edit, value string) error {
	var conditions []pbs.Dependency
	seen := map[pbs.Dependency]bool{}
	for _, item := range pbs.SplitList(value) {
		word, operands, _ := strings.Cut(item, ":")
		kind, onArray, err := parseDependKind(word)
		if err != nil {
			return err
		}
		for operand := range strings.SplitSeq(operands, ":") {
			condition, err := e.parseCondition(kind, onArray, strings.TrimSpace(operand))
			if err != nil {
				return err
			}
			if !seen[condition] {
				seen[condition], conditions = true, append(conditions, condition)
			}
			if len(conditions) > pbs.MaxDependencies {
				return fmt.Errorf("a job can have at most %d dependencies; depend on an array instead", pbs.MaxDependencies)
			}
		}
	}
	e.Depend = conditions
	return nil
}

func (e edit) parseCondition(kind pbs.DependKind, onArray bool, operand string) (pbs.Dependency, error) {
	condition := pbs.Dependency{Kind: kind}
	if kind == pbs.On {
		if setInteger(&condition.Count, operand, 1, pbs.MaxDependencies) != nil {
			return condition, fmt.Errorf("write on:COUNT with a count from 1 to %d", pbs.MaxDependencies)
		}
		return condition, nil
	}
	if operand == "" {
		return condition, fmt.Errorf("a job id is missing after %s; did the qsub that was to print it fail?", kind)
	}
	// Torque's count stands before or after the server: 12[][3].head, 12[].head[3].
	if array, rest, found := strings.Cut(operand, "[]"); found && strings.Contains(rest, "[") {
		before, rest, _ := strings.Cut(rest, "[")
		number, after, closed := strings.Cut(rest, "]")
		if !closed || setInteger(&condition.Count, number, 1, pbs.MaxSubjobs) != nil {
			return condition, errors.New("write ID[][COUNT] with a count of at least 1")
		}
		operand = array + "[]" + before + after
	}
	ref, err := pbs.ParseRef(operand)
	if err != nil {
		return condition, fmt.Errorf("%q is no job id; write one as qsub printed it, or its number", pbs.Excerpt(operand))
	}
	if !e.isThisCluster(ref.Server) {
		return condition, pbs.ErrBadDependency.Because("%q is not a job of %s, and dependencies cannot reach another cluster", pbs.Excerpt(operand), e.Server)
	}
	ref.Array = ref.Array || onArray
	var single bool
	if condition.Job, single = ref.ID(); !single {
		return condition, fmt.Errorf("%q is a range; name the whole array, or each subjob", pbs.Excerpt(operand))
	}
	return condition, nil
}

// depend lists the job's own conditions and the mirrors of others', by kind.
func depend(j *status) pbs.Value {
	conditions := slices.Concat(j.Spec.Depend, j.Dependents)
	var groups []string
	for _, kind := range dependKinds {
		group := []string{string(kind)}
		for _, condition := range conditions {
			switch {
			case condition.Kind != kind:
			case kind == pbs.On:
				group = append(group, strconv.Itoa(condition.Count))
			case condition.Count > 0 && condition.Job.IsArray():
				group = append(group, fmt.Sprintf("%s[%d].%s@%[3]s", condition.Job, condition.Count, j.Server))
			default:
				group = append(group, condition.Job.At(j.Server)+"@"+j.Server)
			}
		}
		if len(group) > 1 {
			groups = append(groups, strings.Join(group, ":"))
		}
	}
	return text(strings.Join(groups, ","))
}
