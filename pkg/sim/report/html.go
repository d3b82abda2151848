package report

import (
	_ "embed" // for the page's template
	"fmt"
	"html/template"
	"io"
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

//go:embed page.html
var pageTemplate string

// palette is Okabe and Ito's, whose colours the colour-blind can tell apart.
var palette = []string{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"}

// series is a policy, or the log's own record.
type series struct {
	Name, Colour string
	services     iter.Seq[sim.Service]
}

type page struct {
	Log     string
	Facts   []fact
	Columns []string
	Rows    [][]string
	Remarks []string
	Series  []series
	Plots   []*plot
}

// WriteHTML writes a page that needs no other file, and has no script.
func (c *Comparison) WriteHTML(to io.Writer) error {
	p := page{Log: c.Log, Facts: c.facts(), Columns: columns, Rows: c.rows(), Remarks: c.remarks()}
	for i, result := range c.results {
		p.Series = append(p.Series, series{result.Policy, palette[i%len(palette)], result.Served()})
	}
	if c.metrics[0].Recorded.Jobs > 0 {
		p.Series = append(p.Series, series{recorded, "#999999", c.results[0].Recorded()})
	}
	if c.metrics[0].Jobs > 0 {
		period := c.period()
		p.Plots = []*plot{p.longWaits(), p.slowdownByLength(), p.waitBySize(), p.waitByUser(), p.backlog(period), c.busyCPUs(period)}
	}
	t, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return err
	}
	return t.Execute(to, p)
}

func (c *Comparison) period() (period pbs.Period) {
	period.From, _ = c.results[0].Span()
	for _, result := range c.results {
		_, last := result.Span()
		period.To = max(period.To, last)
	}
	return period
}

func seconds(d pbs.Duration) float64 { return float64(d) / float64(pbs.Second) }

// times is a logarithmic axis of seconds that reaches most.
func times(most float64) scale {
	const minute, hour, day = 60, 3600, 86400
	all := []tick{{1, "1 s"}, {10, "10 s"}, {minute, "1 min"}, {10 * minute, "10 min"}, {hour, "1 h"}, {6 * hour, "6 h"}, {day, "1 d"}, {7 * day, "7 d"}, {30 * day, "30 d"}, {365 * day, "1 y"}}
	enough := sort.Search(len(all)-1, func(i int) bool { return all[i].At >= most })
	return scale{all[:max(enough, 1)+1], true}
}

// longWaits is the share of jobs that waited at least so long.
func (p *page) longWaits() *plot {
	const points = 200
	sorted, longest := make([][]float64, len(p.Series)), 0.0
	for i, s := range p.Series {
		for service := range s.services {
			sorted[i], longest = append(sorted[i], seconds(service.Wait)), max(longest, seconds(service.Wait))
		}
		slices.Sort(sorted[i])
	}
	x := times(longest)
	var curves []curve
	for i, waits := range sorted {
		values := make([]float64, points+1)
		for point := range values {
			shorter := sort.SearchFloat64s(waits, math.Pow(x.ticks[len(x.ticks)-1].At, float64(point)/points))
			values[point] = 100 * float64(len(waits)-shorter) / float64(max(len(waits), 1))
		}
		curves = append(curves, curve{i, values})
	}
	var ticks []tick
	for _, t := range x.ticks {
		ticks = append(ticks, tick{x.share(t.At), t.Label})
	}
	return newPlot("How many jobs wait", "The share of jobs that waited at least this long.", "wait", narrowPlot, linear(highest(curves), "%")).withLines(curves, ticks)
}

// classMeans is each series' mean of a value over each class of jobs that has any.
func (p *page) classMeans(names []string, classOf func(sim.Service) int, value func(sim.Service) float64) (curves []curve, classes []string) {
	counts, used := make([][]float64, len(p.Series)), make([]bool, len(names))
	for i, s := range p.Series {
		sums := make([]float64, len(names))
		counts[i] = make([]float64, len(names))
		for service := range s.services {
			if class := classOf(service); class >= 0 {
				sums[class], counts[i][class], used[class] = sums[class]+value(service), counts[i][class]+1, true
			}
		}
		curves = append(curves, curve{i, sums})
	}
	for class, name := range names {
		if !used[class] {
			continue
		}
		for i, c := range curves {
			c.values[len(classes)] = c.values[class] / max(counts[i][class], 1)
		}
		classes = append(classes, name)
	}
	for i := range curves {
		curves[i].values = curves[i].values[:len(classes)]
	}
	return curves, classes
}

func (p *page) hints(classes []string, format func(float64) string) func(series, class int, value float64) string {
	return func(series, class int, value float64) string {
		return fmt.Sprintf("%s, %s: %s", p.Series[series].Name, classes[class], format(value))
	}
}

func (p *page) slowdownByLength() *plot {
	bounds := []pbs.Duration{pbs.Minute, 10 * pbs.Minute, pbs.Hour, 6 * pbs.Hour, pbs.Day}
	curves, classes := p.classMeans([]string{"to 1 min", "to 10 min", "to 1 h", "to 6 h", "to 1 d", "longer"}, func(s sim.Service) int {
		class, _ := slices.BinarySearch(bounds, s.Ran)
		return class
	}, sim.Service.BoundedSlowdown)
	return newPlot("Slowdown by run time", "Mean bounded slowdown, on a logarithmic scale; 1 is no wait at all.", "run time", narrowPlot, powersOfTen(1, highest(curves), "")).
		withBars(curves, classes, p.hints(classes, func(value float64) string { return grouped("%.1f", value) }))
}

func waitOf(service sim.Service) float64 { return seconds(service.Wait) }

func (p *page) waitBySize() *plot {
	bounds := []int64{1, 4, 16, 64, 256, 1024}
	curves, classes := p.classMeans([]string{"1", "2-4", "5-16", "17-64", "65-256", "257-1,024", "more"}, func(s sim.Service) int {
		class, _ := slices.BinarySearch(bounds, s.CPUs)
		return class
	}, waitOf)
	return newPlot("Wait by size", "Mean wait, on a logarithmic scale.", "CPUs", narrowPlot, times(highest(curves))).withBars(curves, classes, p.hints(classes, clock))
}

func (p *page) waitByUser() *plot {
	const mostUsers, longestName = 6, 11
	used := map[string]float64{}
	var users []string
	for service := range p.Series[0].services {
		user := service.Job.Caller.User
		if _, seen := used[user]; !seen {
			users = append(users, user)
		}
		used[user] += float64(service.CPUs) * seconds(service.Ran)
	}
	sort.SliceStable(users, func(a, b int) bool { return used[users[a]] > used[users[b]] })
	users = users[:min(len(users), mostUsers)]
	curves, classes := p.classMeans(users, func(s sim.Service) int { return slices.Index(users, s.Job.Caller.User) }, waitOf)
	var short []string
	for _, user := range classes {
		if letters := []rune(user); len(letters) > longestName {
			user = string(letters[:longestName-1]) + "…"
		}
		short = append(short, user)
	}
	return newPlot("Wait by user", "Mean wait of those who used the most CPU time, on a logarithmic scale.", "user", narrowPlot, times(highest(curves))).
		withBars(curves, short, p.hints(classes, clock))
}

// timeline is the mean of an amount over each of the equal parts of a period.
type timeline struct {
	period pbs.Period
	means  []float64
}

func newTimeline(period pbs.Period) timeline {
	const parts = 150
	return timeline{period, make([]float64, parts)}
}

func (t timeline) add(from, to pbs.Time, amount float64) {
	parts := float64(len(t.means))
	place := func(at pbs.Time) float64 {
		return min(parts*float64(at.Since(t.period.From))/float64(t.period.To-t.period.From), parts)
	}
	start, end := place(from), place(to)
	for part := math.Floor(start); part < end; part++ {
		t.means[int(part)] += amount * (min(end, part+1) - max(start, part))
	}
}

// timeTicks marks a period in a unit that suits its length.
func timeTicks(period pbs.Period) (ticks []tick, across string) {
	length, unit, name := period.To.Since(period.From), pbs.Second, "seconds"
	switch {
	case length >= 5*pbs.Day:
		unit, name = pbs.Day, "days"
	case length >= 5*pbs.Hour:
		unit, name = pbs.Hour, "hours"
	case length >= 5*pbs.Minute:
		unit, name = pbs.Minute, "minutes"
	}
	units := float64(length) / float64(unit)
	for i, step := 0.0, roundStep(units/2); i*step <= units; i++ {
		ticks = append(ticks, tick{i * step / units, label(i * step)})
	}
	return ticks, name + " since the first job"
}

func (p *page) backlog(period pbs.Period) *plot {
	var curves []curve
	for i, s := range p.Series {
		waiting := newTimeline(period)
		for service := range s.services {
			waiting.add(service.Job.Arrival, service.Job.Arrival.Add(service.Wait), 1)
		}
		curves = append(curves, curve{i, waiting.means})
	}
	ticks, across := timeTicks(period)
	y, caption := linear(highest(curves), ""), "Their mean number. A job's suspended time is drawn as if it came before the start."
	if highest(curves) > 100 {
		y, caption = powersOfTen(1, highest(curves), ""), caption+" The scale is logarithmic."
	}
	return newPlot("Jobs waiting", caption, across, widePlot, y).withLines(curves, ticks)
}

func (c *Comparison) busyCPUs(period pbs.Period) *plot {
	var curves []curve
	for i, result := range c.results {
		busy := newTimeline(period)
		for _, stretch := range result.Stretches {
			busy.add(stretch.Start, stretch.End, 100*float64(stretch.CPUs)/float64(max(result.CPUs, 1)))
		}
		curves = append(curves, curve{i, busy.means})
	}
	ticks, across := timeTicks(period)
	return newPlot("CPUs in use", "The share that running jobs held.", across, widePlot, linear(100, "%")).withLines(curves, ticks)
}
