package gauge

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestTheProcessorIsNamedAndScored(t *testing.T) {
	if p := Processor(); p.Model == "" || p.Score <= 0 || p.Score != twoFigures(p.Score) {
		t.Errorf("got %+v", p)
	}
}

func TestOnlyOtherProgramsAreRivals(t *testing.T) {
	earlier := reading{at: time.Unix(0, 0), all: 100, jobs: 50}
	for name, test := range map[string]struct {
		all, jobs float64
		runnable  int
		want      float64
	}{
		"idle":                        {100, 50, 0, 0},
		"full of jobs":                {140, 90, 16, 0},
		"two of four CPUs taken":      {120, 50, 2, 0.5},
		"three rivals for each job":   {140, 60, 16, 3},
		"a census that missed a part": {140, 20, 4, 0},
	} {
		now := reading{at: time.Unix(10, 0), all: test.all, jobs: test.jobs, cpus: 4, runnable: test.runnable}
		if got := now.rivals(earlier); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestOnlyRealChangesAreReported(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var o outlook
	var told []int
	feed := func(samples int, load func(int) float64) {
		for sample := range samples {
			if percent, news := o.add(load(sample)); news {
				told = append(told, percent)
			}
		}
	}
	feed(500, func(sample int) float64 { return random.Float64()/10 + float64(sample%50/49*3) })
	if len(told) > 0 {
		t.Fatalf("noise and spikes were reported as %v", told)
	}
	feed(500, func(int) float64 { return 1.8 + 0.4*random.Float64() })
	if len(told) == 0 || len(told) > 3 || told[len(told)-1] < 150 || slices.Max(told) > 220 {
		t.Fatalf("a load of 2 was reported as %v", told)
	}
	if feed(30, func(int) float64 { return 0 }); told[len(told)-1] != 0 {
		t.Errorf("its end was reported as %v", told)
	}
}
