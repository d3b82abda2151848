package confattr

import (
	"cmp"
	"errors"

	"github.com/peerbatch/peerbatch/pkg/mapping"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const mostPlacementGroups = 64

func placementAttributes() []attribute[pbs.Sched] {
	type sched = pbs.Sched
	return []attribute[sched]{
		{"placement", manager, mappingName(func(s *sched) *string { return &s.Placement.Policy }, mapping.Policies)},
		{"placement_groups", manager, amount(func(s *sched) *int { return &s.Placement.Groups }, pbs.KindLong, 0, 1, mostPlacementGroups)},
		{"job_grouping", manager, mappingName(func(s *sched) *string { return &s.Placement.JobGrouping }, mapping.JobGroupings)},
		{"machine_grouping", manager, mappingName(func(s *sched) *string { return &s.Placement.MachineGrouping }, mapping.MachineGroupings)},
	}
}

// mappingName stores the first choice, which is the default, as the empty string.
func mappingName[S ~string](at func(*pbs.Sched) *string, choices []S) field[pbs.Sched] {
	return field[pbs.Sched]{
		read: func(sched *pbs.Sched) []pbs.Attribute { return one(pbs.String(cmp.Or(*at(sched), string(choices[0])))) },
		write: func(_ *edit, sched *pbs.Sched, setting pbs.Setting) error {
			if *at(sched) = ""; setting.Op == pbs.Unset {
				return nil
			}
			chosen, err := choose(setting, choices...)
			if chosen != choices[0] {
				*at(sched) = string(chosen)
			}
			return err
		},
	}
}

func speedValue(speed pbs.Speed) pbs.Value {
	value, _ := pbs.ParseValue(pbs.KindFloat, speed.String()) // a speed is always a number
	return value
}

func nodeSpeed() field[pbs.Node] {
	return field[pbs.Node]{
		read: func(node *pbs.Node) []pbs.Attribute { return one(speedValue(node.Speed)) },
		write: func(_ *edit, node *pbs.Node, setting pbs.Setting) (err error) {
			switch setting.Op {
			case pbs.Unset:
				node.Speed = 0
			case pbs.Assign:
				node.Speed, err = pbs.ParseSpeed(string(setting.Value))
			default:
				err = errors.New("use = and the speed itself")
			}
			return err
		},
	}.unless(func(node *pbs.Node) bool { return node.Speed == 0 })
}

// listSpeed shows speed and load only if they set the node apart.
func listSpeed(node *pbs.NodeStatus) (lines []pbs.Attribute) {
	if model := node.Condition.Processor.Model; model != "" {
		lines = line("processor", pbs.String(model))
	}
	if node.MeasuredSpeed != 0 {
		lines = append(lines, line("measured_speed", speedValue(node.MeasuredSpeed))...)
	}
	if node.OutsideLoad > 0 {
		lines = append(lines, line("outside_load", speedValue(pbs.Speed(node.OutsideLoad*10)))...)
	}
	return lines
}
