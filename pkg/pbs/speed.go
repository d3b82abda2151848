package pbs

import (
	"fmt"
	"math"
	"strconv"
)

// Speed is how fast a node works, in thousandths of an ordinary one. It is no
// float because every server must work out the same.
type Speed int64

// The speeds that can be declared.
const (
	SlowestSpeed  Speed = 10
	OrdinarySpeed Speed = 1000
	FastestSpeed  Speed = 100_000
)

// ParseSpeed reads a multiple of the ordinary speed.
func ParseSpeed(text string) (Speed, error) {
	multiple, err := strconv.ParseFloat(text, 64)
	speed := math.Round(multiple * float64(OrdinarySpeed))
	if err != nil || !(speed >= float64(SlowestSpeed) && speed <= float64(FastestSpeed)) {
		return 0, fmt.Errorf("write a multiple of an ordinary node's speed from %s to %s, such as 1.5, or unset it to have it measured", SlowestSpeed, FastestSpeed)
	}
	return Speed(speed), nil
}

func (s Speed) String() string {
	return strconv.FormatFloat(float64(s)/float64(OrdinarySpeed), 'f', -1, 64)
}

// Ratio is the speed at which what takes the usual time is done in the actual.
func Ratio[N ~int64](usual, actual N) Speed {
	return min(max(Speed(usual)*OrdinarySpeed/max(Speed(actual), 1), SlowestSpeed), FastestSpeed)
}

// Times compounds two speeds.
func (s Speed) Times(other Speed) Speed { return Ratio(s*other, OrdinarySpeed*OrdinarySpeed) }

// Beyond is the speed itself if it differs from the ordinary by more than the
// noise, in thousandths, and else the ordinary one.
func (s Speed) Beyond(noise Speed) Speed {
	if s > OrdinarySpeed+noise || s*(OrdinarySpeed+noise) < OrdinarySpeed*OrdinarySpeed {
		return s
	}
	return OrdinarySpeed
}

// Takes is how long work takes at this speed, given its time on an ordinary node.
func (s Speed) Takes(work Duration) Duration { return work * Duration(OrdinarySpeed) / Duration(s) }

// Does is the reverse of Takes.
func (s Speed) Does(time Duration) Duration { return time * Duration(s) / Duration(OrdinarySpeed) }

// Processor is what a node has found out about its own.
type Processor struct {
	Model string `json:"model"`
	// Score is the rate of one core at a fixed task, to two figures.
	Score int64 `json:"score"`
}

// Pace is what runs have shown of a node's speed, beyond what its processor suggests.
type Pace struct {
	// Seen has the latest comparisons with other nodes.
	Seen []Speed `json:"seen,omitzero"`
	// Proven is 0 unless they agree.
	Proven Speed `json:"proven,omitzero"`
}

// Placement is how jobs are mapped onto unequal nodes. The names are those of
// package mapping, and each zero value stands for the default.
type Placement struct {
	Policy          string `json:"policy,omitzero"`
	Groups          int    `json:"groups,omitzero"`
	JobGrouping     string `json:"job_grouping,omitzero"`
	MachineGrouping string `json:"machine_grouping,omitzero"`
}

// HasProgram is false for a job whose like cannot be recognised: an interactive
// one, or one from a log.
func (s *Spec) HasProgram() bool { return s.Script != "" || len(s.Program) > 0 }
