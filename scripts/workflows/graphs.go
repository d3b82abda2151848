package main

import "math/rand/v2"

// dag has its tasks in an order in which they could run.
type dag struct {
	// size is in multiples of the mean task.
	size  []float64
	needs [][]int
}

func (d *dag) add(size float64, needs ...int) int {
	d.size, d.needs = append(d.size, size), append(d.needs, needs)
	return len(d.size) - 1
}

// randomGraph has 100 tasks in layers of 1 to 19. Each needs up to three of the layer before.
func randomGraph(random *rand.Rand) *dag {
	const tasks = 100
	d := &dag{}
	for from, to := 0, 0; to < tasks; from, to = to, len(d.size) {
		for range min(1+random.IntN(19), tasks-to) {
			var needs []int
			for _, pick := range random.Perm(to - from)[:min(1+random.IntN(3), to-from)] {
				needs = append(needs, from+pick)
			}
			d.add(0.1+1.8*random.Float64(), needs...)
		}
	}
	return d
}

// gaussGraph eliminates 14 columns in 104 tasks: each step has a pivot and then
// updates every later column, and the steps shrink.
func gaussGraph(*rand.Rand) *dag {
	const columns = 14
	d := &dag{}
	var last [columns][]int
	for step := range columns - 1 {
		size := float64(columns-step) / 10
		pivot := d.add(size, last[step]...)
		for column := step + 1; column < columns; column++ {
			last[column] = []int{d.add(size, append(last[column], pivot)...)}
		}
	}
	return d
}

// fftGraph transforms 16 points in 95 tasks: a tree of calls, then four rows of butterflies.
func fftGraph(random *rand.Rand) *dag {
	const points = 16
	d := &dag{}
	row := []int{d.add(1)}
	for span := 1; span < points*points; span *= 2 {
		size := 0.5 + random.Float64()
		var next []int
		for at, task := range row {
			if span < points {
				next = append(next, d.add(size, task), d.add(size, task))
			} else {
				next = append(next, d.add(size, task, row[at^(span/points)]))
			}
		}
		row = next
	}
	return d
}
