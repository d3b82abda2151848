// Package report sets the replays of one log side by side: as a table, as JSON,
// and as a page with plots.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

// recorded names the row and the curve of what happened on the real machine.
const recorded = "recorded"

// Comparison is the replays of one log on one site.
type Comparison struct {
	// Log names the input.
	Log string
	// Settings are the NAME=VALUE that every replay had.
	Settings []string

	site    *sim.Site
	results []*sim.Result
	metrics []sim.Metrics
}

// Compare works out the figures of at least one result.
func Compare(site *sim.Site, results []*sim.Result) *Comparison {
	c := &Comparison{site: site, results: results}
	for _, result := range results {
		c.metrics = append(c.metrics, result.Metrics())
	}
	return c
}

// WriteJSON writes an object for one policy, and an array of them for several.
func (c *Comparison) WriteJSON(to io.Writer) error {
	type replay struct {
		sim.Metrics
		Machine string   `json:"machine"`
		Notes   []string `json:"notes,omitzero"`
	}
	var replays []replay
	for _, metrics := range c.metrics {
		replays = append(replays, replay{metrics, c.site.DescribeMachine(), c.site.Notes})
	}
	encoder := json.NewEncoder(to)
	if encoder.SetIndent("", "  "); len(replays) == 1 {
		return encoder.Encode(replays[0])
	}
	return encoder.Encode(replays)
}

var columns = []string{"policy", "jobs", "slowdown", "mean wait", "99th pct", "longest", "busy", "suspensions", "restarts"}

// rows has the cells under columns.
func (c *Comparison) rows() (rows [][]string) {
	waits := func(name string, w sim.Waits) []string {
		return []string{name, grouped("%d", w.Jobs), grouped("%.2f", w.MeanBoundedSlowdown), clock(w.MeanWait), clock(w.P99Wait), clock(w.MaxWait)}
	}
	for _, m := range c.metrics {
		rows = append(rows, append(waits(m.Policy, m.Waits), grouped("%.1f%%", 100*m.Utilisation), grouped("%d", m.Suspensions), grouped("%d", m.Restarts)))
	}
	if logged := c.metrics[0].Recorded; logged.Jobs > 0 {
		rows = append(rows, append(waits(recorded, logged), "-", "-", "-"))
	}
	return rows
}

var english = message.NewPrinter(language.English)

// grouped formats numbers with commas between the thousands.
func grouped(format string, args ...any) string { return english.Sprintf(format, args...) }

// clock is seconds as HH:MM:SS.
func clock(seconds float64) string { return (pbs.Duration(math.Round(seconds)) * pbs.Second).String() }

type fact struct{ Name, Text string }

// facts is what the figures are about.
func (c *Comparison) facts() []fact {
	facts := []fact{{"Log", c.Log}}
	if credit := c.site.Workload.Credit; credit != "" {
		facts = append(facts, fact{"Credit", credit})
	}
	facts = append(facts, fact{"Machine", c.site.DescribeMachine()})
	if len(c.Settings) > 0 {
		facts = append(facts, fact{"Settings", strings.Join(c.Settings, " ")})
	}
	return facts
}

// remarks is the notes on the input, and the jobs that were left out.
func (c *Comparison) remarks() []string {
	remarks := slices.Clone(c.site.Notes)
	if cut := c.metrics[0].Cut; cut > 0 {
		remarks = append(remarks, jobs(cut)+" ran past the walltime in the log, and ended at it here.")
	}
	for i, m := range c.metrics {
		for _, drop := range m.Dropped {
			whose := ""
			if slices.ContainsFunc(c.metrics, func(other sim.Metrics) bool { return !slices.Contains(other.Dropped, drop) }) {
				whose = " under " + m.Policy
			} else if i > 0 {
				continue
			}
			remarks = append(remarks, fmt.Sprintf("%s left out%s (first: %s): %s", jobs(drop.Jobs), whose, drop.First, drop.Why))
		}
	}
	return remarks
}

func jobs(count int) string {
	if count == 1 {
		return "1 job"
	}
	return grouped("%d jobs", count)
}

// WriteTable writes the figures for a terminal.
func (c *Comparison) WriteTable(to io.Writer) error {
	var text strings.Builder
	for _, fact := range c.facts() {
		fmt.Fprintf(&text, "%-9s %s\n", fact.Name+":", printable(fact.Text))
	}
	text.WriteString("\n")
	if err := writeRows(&text, append([][]string{columns}, c.rows()...)); err != nil {
		return err
	}
	if err := c.writeFlexible(&text); err != nil {
		return err
	}
	if err := c.writeDeadlines(&text); err != nil {
		return err
	}
	text.WriteString("\nslowdown is the mean of (wait + run) / max(run, 10 s), at least 1 for each job.\n")
	for _, remark := range c.remarks() {
		text.WriteString(printable(remark) + "\n")
	}
	_, err := io.WriteString(to, text.String())
	return err
}

// writeRows aligns the first column to the left, and the others to the right.
func writeRows(to io.Writer, rows [][]string) error {
	widest := len(slices.MaxFunc(rows, func(a, b []string) int { return len(a[0]) - len(b[0]) })[0])
	table := tabwriter.NewWriter(to, 0, 0, 0, ' ', tabwriter.AlignRight)
	for _, row := range rows {
		fmt.Fprintf(table, "%-*s\t  %s\t\n", widest, row[0], strings.Join(row[1:], "\t  "))
	}
	return table.Flush()
}

// printable keeps a log's text from acting on a terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) || r == unicode.ReplacementChar }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}
