package confattr

import (
	"errors"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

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

// listSpeed shows only what sets a node apart.
func listSpeed(node *pbs.NodeStatus) (lines []pbs.Attribute) {
	if node.MeasuredSpeed != 0 {
		lines = line("measured_speed", speedValue(node.MeasuredSpeed))
	}
	if node.OutsideLoad > 0 {
		lines = append(lines, line("outside_load", speedValue(pbs.Speed(node.OutsideLoad*10)))...)
	}
	return lines
}
