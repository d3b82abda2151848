package main

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// figure is one cell of the table.
type figure struct {
	label, text string
	// cost is lower for the better system, and zero where a ratio means nothing.
	cost float64
}

func duration(label string, took time.Duration) figure {
	return figure{label, rounded(took.Seconds()*1000) + " ms", took.Seconds()}
}

func rate(label string, count int, took time.Duration) figure {
	return figure{label, rounded(float64(count) / took.Seconds()), took.Seconds() / float64(count)}
}

func size(label string, bytes int) figure {
	return figure{label, rounded(float64(bytes)/(1<<20)) + " MiB", float64(bytes)}
}

func share(label string, part, whole int) figure {
	return figure{label: label, text: fmt.Sprintf("%d of %d", part, whole)}
}

// rounded keeps three digits, and all those before the point.
func rounded(value float64) string {
	decimals := min(max(2-math.Floor(math.Log10(value)), 0), 2)
	return fmt.Sprintf("%.*f", int(decimals), value)
}

// The widths are fixed so that each line can be printed once it is known.
func tableLine(name, label string, cells []string) string {
	line := fmt.Sprintf("%-9s %-44s", name, label)
	for _, cell := range cells {
		line += fmt.Sprintf(" %14s", cell)
	}
	return line + "\n"
}

func tableHead(systems []system) string {
	var cells []string
	for _, s := range systems {
		cells = append(cells, s.name)
	}
	if len(systems) > 1 {
		cells = append(cells, "times better")
	}
	return tableLine("Row", "Work", cells)
}

// tableRow lays out each system's figures, ours first. One that failed has none.
func tableRow(name string, columns [][]figure) string {
	labelled := []figure{{}}
	for _, column := range columns {
		if column != nil {
			labelled = column
		}
	}
	var lines strings.Builder
	for i := range labelled {
		var cells []string
		var costs []float64
		for _, column := range columns {
			cell := figure{text: "failed"}
			if column != nil {
				cell = column[i]
			}
			cells, costs = append(cells, cell.text), append(costs, cell.cost)
		}
		if len(costs) > 1 {
			cells = append(cells, ratio(costs[0], costs[1]))
		}
		lines.WriteString(tableLine(name, labelled[i].label, cells))
	}
	return lines.String()
}

func ratio(ourCost, theirCost float64) string {
	if ourCost == 0 || theirCost == 0 {
		return "-"
	}
	return rounded(theirCost / ourCost)
}
