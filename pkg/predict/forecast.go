package predict

import (
	"math"
	"slices"
)

// Forecaster tells the next value of a series, such as a node's load, in the
// manner of the Network Weather Service: simple methods run side by side, and
// the one with the least recent error speaks. The zero value forecasts 0.
type Forecaster struct {
	// recent has the newest value last.
	recent []float64
	// next is each method's forecast, and miss its fading mean error.
	next, miss [len(methods)]float64
}

// A method forecasts from the recent values and its own last forecast.
type method func(recent []float64, last float64) float64

// Ties go to the first, so a lone spike in a flat series is not believed.
var methods = [...]method{medianOf(3), medianOf(9), medianOf(longestWindow), meanOf(5), meanOf(longestWindow), smoothed(0.1), smoothed(0.4), meanOf(1)}

const (
	longestWindow = 31
	// missFading is the weight of the newest error.
	missFading = 0.05
)

func newest(recent []float64, count int) []float64 { return recent[max(len(recent)-count, 0):] }

func meanOf(count int) method {
	return func(recent []float64, _ float64) float64 {
		window, sum := newest(recent, count), 0.0
		for _, value := range window {
			sum += value
		}
		return sum / float64(len(window))
	}
}

func medianOf(count int) method {
	return func(recent []float64, _ float64) float64 {
		var room [longestWindow]float64
		return Median(append(room[:0], newest(recent, count)...))
	}
}

func smoothed(gain float64) method {
	return func(recent []float64, last float64) float64 {
		if len(recent) == 1 {
			return recent[0]
		}
		return last + gain*(recent[len(recent)-1]-last)
	}
}

// Median sorts the values, of which there must be one, and returns the middle.
func Median[N ~int64 | ~float64](values []N) N {
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// Add takes the series' next value.
func (f *Forecaster) Add(value float64) {
	first := len(f.recent) == 0
	if len(f.recent) == longestWindow {
		f.recent = slices.Delete(f.recent, 0, 1)
	}
	f.recent = append(f.recent, value)
	for number, forecast := range methods {
		if !first {
			f.miss[number] += missFading * (math.Abs(f.next[number]-value) - f.miss[number])
		}
		f.next[number] = forecast(f.recent, f.next[number])
	}
}

// Forecast is the value to expect next.
func (f *Forecaster) Forecast() float64 {
	return f.next[slices.Index(f.miss[:], slices.Min(f.miss[:]))]
}
