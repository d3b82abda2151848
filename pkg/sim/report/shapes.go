package report

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

func (c *Comparison) writeFlexible(text *strings.Builder) error {
	if c.metrics[0].Flexible == nil {
		return nil
	}
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\npolicy\tflexible jobs\tnarrower\twider\ttheir turnaround\ttheir CPU hours\tothers' turnaround")
	for _, replay := range c.metrics {
		if m := replay.Flexible; m != nil {
			fmt.Fprintln(table, strings.Join([]string{replay.Policy, grouped("%d", m.Jobs), grouped("%d", m.Narrower), grouped("%d", m.Wider),
				clock(m.Turnaround), grouped("%.0f", m.CPUHours), clock(m.OthersTurnaround)}, "\t"))
		}
	}
	return table.Flush()
}
