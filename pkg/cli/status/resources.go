package status

import (
	"context"
	"fmt"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// describeResources is qstat --resources.
func (r *qstatReport) describeResources(ctx context.Context, operands []string) error {
	descriptors, err := r.client.Resources(ctx, pbs.SplitList(strings.Join(operands, ",")))
	if err != nil {
		return err
	}
	if r.format.name != "" {
		listing := r.listing("Resource: ", "Resources")
		for _, d := range descriptors {
			listing.record(descriptorRecord(&d))
		}
		listing.finish()
		return nil
	}
	const row = "%-16s %-16s %12s %12s %12s %8v\n"
	fmt.Fprintf(r.out, row, "Resource", "Of", "Total", "In use", "Available", "Blocked")
	put(r.out, "---------------- ---------------- ------------ ------------ ------------ --------\n")
	for _, d := range descriptors {
		fmt.Fprintf(r.out, row, d.Name, keeperOf(&d), units(&d, d.Total).Text, units(&d, d.InUse).Text, units(&d, d.Available).Text, d.Blocked)
		if more := d.Nodes - len(d.Roomiest); more > 0 {
			fmt.Fprintf(r.out, "    available on %s and %d more\n", portions(&d, d.Roomiest), more)
		} else if d.Nodes > 0 {
			put(r.out, "    available on ", portions(&d, d.Roomiest), "\n")
		}
		if len(d.FirstBlocked) == pbs.MaxPortions && d.Blocked > pbs.MaxPortions {
			put(r.out, "    blocks ", portions(&d, d.FirstBlocked), ", ...\n")
		} else if d.Blocked > 0 {
			put(r.out, "    blocks ", portions(&d, d.FirstBlocked), "\n")
		}
	}
	return nil
}

func keeperOf(d *pbs.Descriptor) string {
	switch {
	case !d.Pool:
		return "nodes"
	case d.Queue == "":
		return "server"
	}
	return "queue " + d.Queue
}

func units(d *pbs.Descriptor, amount int64) pbs.Value {
	if d.Kind == pbs.KindSize && amount%(1<<20) != 0 {
		return pbs.InKB(amount)
	}
	return pbs.Amount(d.Kind, amount)
}

func portions(d *pbs.Descriptor, list []pbs.Portion) string {
	var parts []string
	for _, portion := range list {
		parts = append(parts, portion.Name+" ("+units(d, portion.Amount).Text+")")
	}
	return strings.Join(parts, ", ")
}

func descriptorRecord(d *pbs.Descriptor) (name string, attributes []pbs.Attribute) {
	if name = d.Name; d.Pool {
		name += "@" + strings.Replace(keeperOf(d), " ", ":", 1)
	}
	attributes = []pbs.Attribute{
		{Name: "resource", Value: pbs.String(d.Name)},
		{Name: "of", Value: pbs.String(keeperOf(d))},
		{Name: "total", Value: units(d, d.Total)},
		{Name: "in_use", Value: units(d, d.InUse)},
		{Name: "available", Value: units(d, d.Available)},
	}
	if !d.Pool {
		attributes = append(attributes, pbs.Attribute{Name: "available_nodes", Value: pbs.Long(int64(d.Nodes))})
	}
	for _, node := range d.Roomiest {
		attributes = append(attributes, pbs.Attribute{Name: "available_on", Resource: node.Name, Value: units(d, node.Amount)})
	}
	attributes = append(attributes, pbs.Attribute{Name: "blocked", Value: pbs.Long(int64(d.Blocked))})
	for _, job := range d.FirstBlocked {
		attributes = append(attributes, pbs.Attribute{Name: "blocked_jobs", Resource: job.Name, Value: units(d, job.Amount)})
	}
	return name, attributes
}
