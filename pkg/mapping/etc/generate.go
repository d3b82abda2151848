package etc

import (
	"math/rand/v2"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/mapping"
)

// Kind is one of the twelve kinds of matrix of Braun and others, such as
// "c_hilo": consistent, inconsistent or semi-consistent, then whether tasks and
// whether machines differ much or little.
type Kind string

// Kinds lists all twelve.
func Kinds() []Kind {
	var kinds []Kind
	for _, consistency := range []Kind{"c", "i", "s"} {
		for _, spread := range []Kind{"hihi", "hilo", "lohi", "lolo"} {
			kinds = append(kinds, consistency+"_"+spread)
		}
	}
	return kinds
}

// Generate draws a matrix by the range-based method: a size for each task,
// times a factor for each of its machines.
func (k Kind) Generate(tasks, machines int, seed uint64) *mapping.Problem {
	taskRange, machineRange := 100.0, 10.0
	if k[2:4] == "hi" {
		taskRange = 3000
	}
	if k[4:] == "hi" {
		machineRange = 1000
	}
	random := rand.New(rand.NewPCG(seed, uint64(slices.Index(Kinds(), k))))
	p := mapping.NewProblem(tasks, machines)
	for _, row := range p.Times {
		size := 1 + random.Float64()*(taskRange-1)
		for machine := range row {
			row[machine] = size * (1 + random.Float64()*(machineRange-1))
		}
		switch k[0] {
		case 'c':
			slices.Sort(row)
		case 's':
			var even []float64
			for machine := 0; machine < machines; machine += 2 {
				even = append(even, row[machine])
			}
			slices.Sort(even)
			for at, time := range even {
				row[2*at] = time
			}
		}
	}
	return p
}
