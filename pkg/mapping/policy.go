package mapping

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Policy names a mapper.
type Policy string

// The policies.
const (
	Auto      Policy = "auto"
	OLB       Policy = "olb"
	MET       Policy = "met"
	MCT       Policy = "mct"
	MinMin    Policy = "min-min"
	MaxMin    Policy = "max-min"
	MinMean   Policy = "min-mean"
	Sufferage Policy = "sufferage"
	SortMid   Policy = "sort-mid"
	SJFR      Policy = "sjfr"
	LJFR      Policy = "ljfr"
	Priority  Policy = "priority"
)

// Policies lists them, the default first.
var Policies = []Policy{Auto, OLB, MET, MCT, MinMin, MaxMin, MinMean, Sufferage, SortMid, SJFR, LJFR, Priority}

// Options choose how to map. Each zero value stands for the default.
type Options struct {
	Policy Policy
	// Groups above 1 split the problem into that many, solved in parallel.
	Groups          int
	JobGrouping     JobGrouping
	MachineGrouping MachineGrouping
	// Steps bounds the search of Auto, over all groups, and Seed varies it.
	Steps int
	Seed  uint64
}

// Check refuses unknown names and negative numbers.
func (o Options) Check() error {
	switch {
	case o.Groups < 0:
		return fmt.Errorf("cannot split into %d groups: give 1 or more", o.Groups)
	case o.Steps < 0:
		return fmt.Errorf("cannot search for %d steps: give 1 or more", o.Steps)
	}
	return cmp.Or(
		checkName("policy", o.Policy, Policies),
		checkName("job grouping", o.JobGrouping, JobGroupings),
		checkName("machine grouping", o.MachineGrouping, MachineGroupings),
	)
}

func checkName[N ~string](what string, name N, known []N) error {
	if name == "" || slices.Contains(known, name) {
		return nil
	}
	return fmt.Errorf("there is no %s %.100q: choose from %s", what, name, Names(known))
}

// Names lists choices for a message.
func Names[N ~string](choices []N) string {
	var words []string
	for _, name := range choices {
		words = append(words, string(name))
	}
	return strings.Join(words, ", ")
}

// Map gives every task a machine.
func Map(p *Problem, o Options) (Schedule, error) {
	if err := cmp.Or(o.Check(), p.Check()); err != nil || len(p.Times) == 0 {
		return Schedule{}, err
	}
	o.Steps = cmp.Or(o.Steps, DefaultSteps)
	if o.Groups = min(o.Groups, len(p.Ready), len(p.Times)); o.Groups > 1 {
		return mapInGroups(p, o), nil
	}
	return mapWhole(p, o), nil
}

func mapWhole(p *Problem, o Options) Schedule {
	switch o.Policy {
	case OLB:
		return greedy(p, inOrder(indices(len(p.Times)), freeFirst))
	case MET:
		return greedy(p, inOrder(indices(len(p.Times)), fastest))
	case MCT:
		return greedy(p, inOrder(indices(len(p.Times)), endsFirst))
	case SJFR:
		return greedy(p, inOrder(rising(p.MeanTimes()), fastestFree))
	case LJFR:
		return greedy(p, inOrder(falling(p.MeanTimes()), fastestFree))
	case Priority:
		return greedy(p, inOrder(rising(p.priorities()), fastestFree))
	case MinMin:
		return greedy(p, earliestPair(p))
	case MaxMin:
		return greedy(p, highestScore(p, bestEnd))
	case Sufferage:
		return greedy(p, highestScore(p, lossAtSecondBest))
	case SortMid:
		return greedy(p, highestScore(p, middleEnd))
	case MinMean:
		return levelToMean(p, greedy(p, earliestPair(p)))
	}
	return auto(p, o.Steps, o.Seed)
}

// priorities grades each task from 1, for high complexity and high
// parallelism, to 9, for low and low.
func (p *Problem) priorities() []int {
	complexity := p.Complexity
	if complexity == nil {
		complexity = p.MeanTimes()
	}
	var largest, midpoint float64
	if len(p.Capacity) > 0 {
		largest = slices.Max(p.Capacity)
		midpoint = (largest + slices.Min(p.Capacity)) / 2
	}
	classes, order := make([]int, len(complexity)), falling(complexity)
	third := 0
	for place, task := range order {
		// Equal tasks share a grade.
		if place > 0 && complexity[task] != complexity[order[place-1]] {
			third = 3 * place / len(order)
		}
		switch classes[task] = 1 + 3*third; {
		case p.Parallelism == nil || p.Parallelism[task] < midpoint:
			classes[task] += 2
		case p.Parallelism[task] < largest:
			classes[task]++
		}
	}
	return classes
}
