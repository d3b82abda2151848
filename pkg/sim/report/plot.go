package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The sizes of a plot, in the units of its SVG.
const (
	narrowPlot, widePlot = 520.0, 1080.0
	plotHeight           = 260.0
	leftMargin           = 56.0
	rightMargin          = 20.0
	topMargin            = 10.0
	bottomMargin         = 42.0
)

// plot is a chart as shapes, which the page's template draws.
type plot struct {
	Title, Caption, Across string
	Width, Height          float64
	// Left, Right and Bottom are the edges of the area within the axes.
	Left, Right, Bottom float64
	XTicks, YTicks      []tick
	Lines               []line
	Bars                []bar
	// Drawn has the series for the legend.
	Drawn []int

	y scale
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Series int
	Points string
}

type bar struct {
	Series              int
	X, Y, Width, Height float64
	// Hint appears when the pointer rests on the bar.
	Hint string
}

// scale is an axis. Its ticks are in the units of the data, and the first and
// the last are its ends.
type scale struct {
	ticks       []tick
	logarithmic bool
}

// share is how far along the axis a value is, from 0 to 1.
func (s scale) share(value float64) float64 {
	low, high := s.ticks[0].At, s.ticks[len(s.ticks)-1].At
	if value = min(max(value, low), high); s.logarithmic {
		return math.Log(value/low) / math.Log(high/low)
	}
	return (value - low) / (high - low)
}

// roundStep is 1, 2 or 5 times a power of ten, of which at most five make up most.
func roundStep(most float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(most/5)))
	for _, times := range []float64{1, 2, 5} {
		if 5*times*power >= most {
			return times * power
		}
	}
	return 10 * power
}

func label(value float64) string {
	if value >= 1000 {
		return grouped("%.0f", value)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

// linear runs from 0 to a round number that is at least most.
func linear(most float64, unit string) (s scale) {
	if most <= 0 {
		most = 1
	}
	step := roundStep(most)
	for i := range int(math.Ceil(most/step)) + 1 {
		s.ticks = append(s.ticks, tick{float64(i) * step, label(float64(i)*step) + unit})
	}
	return s
}

// powersOfTen runs from least, which must be one, to one that is at least most.
func powersOfTen(least, most float64, unit string) scale {
	s := scale{logarithmic: true}
	for value := least; len(s.ticks) < 2 || value/10 < most; value *= 10 {
		s.ticks = append(s.ticks, tick{value, label(value) + unit})
	}
	return s
}

func newPlot(title, caption, across string, width float64, y scale) *plot {
	p := &plot{
		Title: title, Caption: caption, Across: across, Width: width, Height: plotHeight,
		Left: leftMargin, Right: width - rightMargin, Bottom: plotHeight - bottomMargin, y: y,
	}
	for _, t := range y.ticks {
		p.YTicks = append(p.YTicks, tick{p.up(t.At), t.Label})
	}
	return p
}

func tenths(position float64) float64 { return math.Round(position*10) / 10 }

func (p *plot) up(value float64) float64 {
	return tenths(p.Bottom - p.y.share(value)*(p.Bottom-topMargin))
}

func (p *plot) along(share float64) float64 { return tenths(p.Left + share*(p.Right-p.Left)) }

// curve is a series' values at evenly spaced places along the x axis.
type curve struct {
	series int
	values []float64
}

func highest(curves []curve) (most float64) {
	for _, c := range curves {
		most = max(most, slices.Max(c.values))
	}
	return most
}

func (p *plot) list(curves []curve) {
	for _, c := range curves {
		p.Drawn = append(p.Drawn, c.series)
	}
}

// withLines draws curves from edge to edge. The ticks are shares of the width.
func (p *plot) withLines(curves []curve, ticks []tick) *plot {
	for _, t := range ticks {
		p.XTicks = append(p.XTicks, tick{p.along(t.At), t.Label})
	}
	p.list(curves)
	// The first series is drawn last, on top.
	for _, c := range slices.Backward(curves) {
		var points strings.Builder
		for i, value := range c.values {
			fmt.Fprintf(&points, "%g,%g ", p.along(float64(i)/float64(len(c.values)-1)), p.up(value))
		}
		p.Lines = append(p.Lines, line{c.series, points.String()})
	}
	return p
}

// withBars draws a group of bars for each class.
func (p *plot) withBars(curves []curve, classes []string, hint func(series, class int, value float64) string) *plot {
	const filled = 0.76
	p.list(curves)
	group := 1 / float64(len(classes))
	width := min(group*filled/float64(len(curves)), 0.06)
	for class, name := range classes {
		middle := (float64(class) + 0.5) * group
		p.XTicks = append(p.XTicks, tick{p.along(middle), name})
		for i, c := range curves {
			x, y := p.along(middle+(float64(i)-float64(len(curves))/2)*width), p.up(c.values[class])
			p.Bars = append(p.Bars, bar{c.series, x, y, tenths(width*(p.Right-p.Left) - 1), tenths(p.Bottom - y), hint(c.series, class, c.values[class])})
		}
	}
	return p
}
