package predict_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

func TestTimesAtOtherWidths(t *testing.T) {
	for _, c := range []struct {
		name    string
		scaling predict.Scaling
		cpus    int64
		want    pbs.Duration
	}{
		{"the usual speed-up", predict.Scaling{{CPUs: 2, Time: 1741}}, 4, 1000},
		{"between two", predict.Scaling{{CPUs: 1, Time: 4000}, {CPUs: 16, Time: 1000}}, 4, 2000},
		{"beyond two", predict.Scaling{{CPUs: 1, Time: 4000}, {CPUs: 4, Time: 2000}}, 16, 1000},
		{"below two", predict.Scaling{{CPUs: 4, Time: 2000}, {CPUs: 16, Time: 1000}}, 1, 4000},
		{"never better than in proportion", predict.Scaling{{CPUs: 1, Time: 9000}, {CPUs: 2, Time: 1000}}, 4, 500},
		{"no gain once it slows down", predict.Scaling{{CPUs: 1, Time: 1000}, {CPUs: 2, Time: 3000}}, 8, 3000},
	} {
		if got, measured := c.scaling.At(c.cpus); got != c.want || measured {
			t.Errorf("%s: %d (measured: %v), want %d", c.name, got, measured, c.want)
		}
	}
}
