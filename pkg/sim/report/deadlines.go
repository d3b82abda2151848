package report

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
)

var deadlineColumns = []string{"policy", "predictor", "deadlines", "accepted", "met of those", "not fulfilled", "overlap", "waste", "others' slowdown", "others' wait"}

// deadlineRows has the cells under deadlineColumns, if any job has a deadline.
func (c *Comparison) deadlineRows() (rows [][]string) {
	percent := func(part, whole int) string { return grouped("%.2f%%", 100*float64(part)/float64(max(whole, 1))) }
	for _, replay := range c.metrics {
		m := replay.Deadlines
		if m == nil {
			continue
		}
		accepted, overlap, waste := "-", "-", "-"
		if m.Predictor != "" {
			accepted, overlap, waste = percent(m.Accepted, m.Jobs), grouped("%.1f%%", 100*m.Overlap), grouped("%.1f%%", 100*m.Waste)
		}
		rows = append(rows, []string{replay.Policy, cmp.Or(string(m.Predictor), "-"), grouped("%d", m.Jobs), accepted, percent(m.Accepted-m.Late, m.Accepted),
			percent(m.NotFulfilled, m.Jobs), overlap, waste, grouped("%.2f", m.Others.MeanBoundedSlowdown), clock(m.Others.MeanWait)})
	}
	return rows
}

func (c *Comparison) writeDeadlines(text *strings.Builder) error {
	rows := c.deadlineRows()
	if rows == nil {
		return nil
	}
	text.WriteString("\n")
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{deadlineColumns}, rows...) {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}
