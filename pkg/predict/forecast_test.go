package predict_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/predict"
)

// No one method suits all of these series, so each limit needs another to speak.
func TestTheBestForecasterSpeaks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, test := range map[string]struct {
		level, noise func(step int) float64
		mostError    float64
	}{
		"steps":  {func(step int) float64 { return float64(step / 20 % 2) }, func(int) float64 { return 0 }, 0.06},
		"noise":  {func(int) float64 { return 2 }, func(int) float64 { return random.Float64()*2 - 1 }, 0.17},
		"spikes": {func(int) float64 { return 1 }, func(step int) float64 { return float64(step % 10 / 9 * 50) }, 0.001},
	} {
		var f predict.Forecaster
		const steps = 1000
		miss := 0.0
		for step := range steps {
			f.Add(test.level(step) + test.noise(step))
			miss += math.Abs(f.Forecast()-test.level(step+1)) / steps
		}
		if miss > test.mostError {
			t.Errorf("%s: the mean error is %.3f, want at most %v", name, miss, test.mostError)
		}
	}
}
