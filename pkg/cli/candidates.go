package cli

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// WriteCandidates prints the scheduler's estimates as a table, with a star at the
// best. Errors are left to the writer, which should be a buffered one.
func WriteCandidates(out io.Writer, indent string, candidates []pbs.ShapeEstimate) {
	const layout = "Jan 02 15:04:05"
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, indent+"  select\tCPUs\twalltime\thosts\tstart\tfinish\trun time\tgoing by")
	for _, c := range candidates {
		mark, walltime, hosts, start, finish, basis := "  ", "-", "-", "unknown", "unknown", string(c.Basis)
		if c.Best {
			mark = "* "
		}
		if c.Walltime > 0 {
			walltime = c.Walltime.String()
		}
		if c.Start != 0 {
			hosts = strconv.Itoa(len(slices.Compact(slices.Sorted(slices.Values(c.Nodes)))))
			start, finish = c.Start.Local().Format(layout), c.Start.Add(c.Takes).Local().Format(layout)
		}
		if c.Overruns {
			basis += ", which outlast the walltime"
		}
		cells := []string{indent + mark + pbs.Excerpt(c.Select), strconv.FormatInt(c.CPUs, 10), walltime, hosts, start, finish, max(c.Takes, pbs.Second).String(), basis}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
}
