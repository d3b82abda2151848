package mapping

import (
	"slices"
	"sync"
)

// JobGrouping names a way to share tasks out among groups.
type JobGrouping string

// The job groupings.
const (
	// ETB gives each task to the group with the least estimated time, its own included.
	ETB JobGrouping = "etb"
	// ETSB does the same with the longest task first.
	ETSB JobGrouping = "etsb"
	// ByPriority keeps tasks of like priority together, the best in the fastest group.
	ByPriority JobGrouping = "priority"
)

// MachineGrouping names a way to share machines out among groups.
type MachineGrouping string

// The machine groupings.
const (
	// EvenDist deals the machines, sorted by speed, round the groups.
	EvenDist MachineGrouping = "evendist"
	// SimTog keeps machines of similar speed together.
	SimTog MachineGrouping = "simtog"
)

// The groupings, the default first.
var (
	JobGroupings     = []JobGrouping{ETB, ETSB, ByPriority}
	MachineGroupings = []MachineGrouping{EvenDist, SimTog}
)

type group struct {
	tasks, machines []int
	speed           float64
	// busy is the estimated time so far, were tasks split among the machines.
	busy float64
}

func mapInGroups(p *Problem, o Options) Schedule {
	sizes := p.MeanTimes()
	groups := groupMachines(p, p.speeds(sizes), o)
	switch o.JobGrouping {
	case ByPriority:
		groupByPriority(p, groups, sizes)
	case ETSB:
		for _, task := range falling(sizes) {
			giveToLeastBusy(p, groups, task)
		}
	default:
		for task := range p.Times {
			giveToLeastBusy(p, groups, task)
		}
	}

	o.Steps = max(o.Steps/len(groups), 1)
	whole := Schedule{Machine: make([]int, len(p.Times)), Order: make([]int, len(p.Times))}
	var solving sync.WaitGroup
	rest := whole.Order
	for _, g := range groups {
		if len(g.tasks) == 0 {
			continue
		}
		order := rest[:len(g.tasks)]
		rest = rest[len(g.tasks):]
		solving.Go(func() {
			part := mapWhole(g.problem(p), o)
			for place, task := range part.Order {
				order[place] = g.tasks[task]
				whole.Machine[g.tasks[task]] = g.machines[part.Machine[task]]
			}
		})
	}
	solving.Wait()
	return whole
}

func groupMachines(p *Problem, speeds []float64, o Options) []group {
	groups := make([]group, o.Groups)
	for place, machine := range falling(speeds) {
		number := place * len(groups) / len(speeds)
		if o.MachineGrouping != SimTog {
			// Dealing to and fro keeps the first group from getting the best of every round.
			if number = place % len(groups); place/len(groups)%2 == 1 {
				number = len(groups) - 1 - number
			}
		}
		g := &groups[number]
		g.machines = append(g.machines, machine)
		g.speed += speeds[machine]
	}
	for number := range groups {
		g := &groups[number]
		slices.Sort(g.machines)
		for _, machine := range g.machines {
			g.busy += p.Ready[machine] / float64(len(g.machines))
		}
	}
	return groups
}

// time is how long all of the group's machines together would take for a task.
func (g *group) time(row []float64) float64 {
	rate := 0.0
	for _, machine := range g.machines {
		rate += 1 / row[machine]
	}
	return 1 / rate
}

func (g *group) canRun(row []float64) bool {
	return slices.ContainsFunc(g.machines, func(machine int) bool { return row[machine] < Forbidden })
}

func (g *group) take(p *Problem, task int) {
	g.tasks = append(g.tasks, task)
	g.busy += g.time(p.Times[task])
}

// giveToLeastBusy counts the task's own time in each group. Among equal groups
// that changes nothing, and among unequal ones it keeps a task near its best machines.
func giveToLeastBusy(p *Problem, groups []group, task int) {
	var least *group
	leastBusy := Forbidden
	for number := range groups {
		g := &groups[number]
		if g.busy >= leastBusy {
			continue
		}
		if busy := g.busy + g.time(p.Times[task]); busy < leastBusy {
			least, leastBusy = g, busy
		}
	}
	least.tasks, least.busy = append(least.tasks, task), leastBusy
}

// groupByPriority cuts the tasks, best priority first, into runs whose work is
// in proportion to the groups' speeds.
func groupByPriority(p *Problem, groups []group, sizes []float64) {
	var work, speed float64
	for _, size := range sizes {
		work += size
	}
	for _, g := range groups {
		speed += g.speed
	}
	number, workGiven, speedUsed := 0, 0.0, groups[0].speed
	for _, task := range rising(p.priorities()) {
		for number+1 < len(groups) && (workGiven+sizes[task]/2)*speed > work*speedUsed {
			number++
			speedUsed += groups[number].speed
		}
		if workGiven += sizes[task]; groups[number].canRun(p.Times[task]) {
			groups[number].take(p, task)
		} else {
			giveToLeastBusy(p, groups, task)
		}
	}
}

// problem is the group's part of the whole, with its tasks in order of arrival.
func (g *group) problem(whole *Problem) *Problem {
	slices.Sort(g.tasks)
	part := NewProblem(len(g.tasks), len(g.machines))
	for task, row := range part.Times {
		for machine := range row {
			row[machine] = whole.Times[g.tasks[task]][g.machines[machine]]
		}
	}
	part.Ready, part.Capacity = pick(whole.Ready, g.machines), pick(whole.Capacity, g.machines)
	part.Complexity, part.Parallelism = pick(whole.Complexity, g.tasks), pick(whole.Parallelism, g.tasks)
	return part
}

func pick(values []float64, which []int) []float64 {
	if values == nil {
		return nil
	}
	picked := make([]float64, len(which))
	for at, index := range which {
		picked[at] = values[index]
	}
	return picked
}
