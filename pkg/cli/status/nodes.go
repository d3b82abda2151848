package status

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// show prints nodes in the layout that the flags choose.
func (o *nodeOptions) show(out *bufio.Writer, nodes []pbs.NodeStatus, server string, now time.Time) {
	if o.unusable {
		writeUnusable(out, nodes)
		return
	}
	var layout listing
	switch {
	case o.format.name == formatJSON:
		layout = &jsonListing{out: out, collection: "nodes", server: server, now: now}
	case o.format.name == formatDSV:
		layout = &dsvListing{out: out, heading: either(o.summary, "vnode=", "Name="), separator: o.format.separator}
	case o.jobs:
		layout = &nodeTable{out: out, header: jobSummaryHeader, widths: []int{-15, -15, 6, 5, 6, 12, 7, 7, 7}, long: o.long}
	case o.summary:
		layout = &nodeTable{out: out, header: summaryHeader, widths: []int{-15, -15, -8, -8, -15, -10, 8, 7, 7, 7}, long: o.long}
	default:
		layout = &textListing{out: out, indent: "     "}
	}
	for at := range nodes {
		layout.record(nodes[at].Name, o.attributes(&nodes[at]))
	}
	layout.finish()
}

func (o *nodeOptions) attributes(node *pbs.NodeStatus) []pbs.Attribute {
	var attributes []pbs.Attribute
	switch {
	case o.jobs:
		attributes = jobSummary(node, o.format.name != "")
	case o.summary:
		attributes = summary(node)
	default:
		return machineReadable(confattr.ListNode(node), node, o.format.name)
	}
	if o.format.name == formatJSON {
		// OpenPBS writes "State" here, and Open OnDemand reads "state".
		attributes = slices.Insert(attributes, 1, pbs.Attribute{Name: "state", Value: attributes[0].Value})
	}
	return attributes
}

// machineReadable makes the changes to the full listing that -F asks for.
func machineReadable(attributes []pbs.Attribute, node *pbs.NodeStatus, format string) (changed []pbs.Attribute) {
	for _, attribute := range attributes {
		switch {
		case format == formatDSV && attribute.Name == "jobs":
			attribute.Text = strings.ReplaceAll(attribute.Text, ", ", ",")
		case format != formatJSON:
		case attribute.Name == "jobs":
			attribute.Value = jobList(node, true)
		case attribute.Kind == pbs.KindTime:
			attribute.Value = pbs.Long(pbs.Time(attribute.N).Unix())
		case attribute.Name == "resources_assigned" && attribute.N == 0:
			continue
		}
		changed = append(changed, attribute)
	}
	return changed
}

// jobList is the node's jobs, with or without the server's name.
func jobList(node *pbs.NodeStatus, fullIDs bool) pbs.Value {
	var ids []string
	for _, job := range node.Jobs {
		id := job.ID
		if !fullIDs {
			id, _, _ = strings.Cut(id, ".")
		}
		ids = append(ids, id)
	}
	return pbs.Value{Kind: kindList, Text: strings.Join(ids, ",")}
}

func stateOf(node *pbs.NodeStatus) string { return strings.Join(node.States, ",") }

func writeUnusable(out *bufio.Writer, nodes []pbs.NodeStatus) {
	for at := range nodes {
		node := &nodes[at]
		if !node.Up || node.Offline || slices.Contains(node.States, "maintenance") {
			fmt.Fprintf(out, "%-20s %s %s\n", node.Name, stateOf(node), printable(node.Comment))
		}
	}
}

// resMICs is a column of PBS's that a site may fill by defining the resource.
const resMICs = "nmics"

const summaryHeader = "" +
	"vnode           state           OS       hardware host            queue        mem     ncpus   nmics   ngpus  comment\n" +
	"--------------- --------------- -------- -------- --------------- ---------- -------- ------- ------- ------- ---------\n"

func summary(node *pbs.NodeStatus) []pbs.Attribute {
	available := node.Available()
	text := func(text string) pbs.Value { return pbs.String(cmp.Or(text, "--")) }
	resource := func(name string) pbs.Value {
		value, _ := available.Get(name)
		return text(value.Text)
	}
	return []pbs.Attribute{
		{Name: "State", Value: text(stateOf(node))},
		{Name: "OS", Value: resource("OS")},
		{Name: "hardware", Value: resource("hardware")},
		{Name: "host", Value: resource(pbs.ResHost)},
		{Name: "queue", Value: text(node.Queue)},
		{Name: "Memory", Value: text(roundSize(available.N(pbs.ResMem)))},
		{Name: pbs.ResCPUs, Value: pbs.Long(available.N(pbs.ResCPUs))},
		{Name: resMICs, Value: pbs.Long(available.N(resMICs))},
		{Name: pbs.ResGPUs, Value: pbs.Long(available.N(pbs.ResGPUs))},
		{Name: "comment", Value: text(node.Comment)},
	}
}

const jobSummaryHeader = "" +
	"                                                        mem       ncpus   nmics   ngpus\n" +
	"vnode           state           njobs   run   susp      f/t        f/t     f/t     f/t   jobs\n" +
	"--------------- --------------- ------ ----- ------ ------------ ------- ------- ------- -------\n"

func jobSummary(node *pbs.NodeStatus, fullIDs bool) []pbs.Attribute {
	suspended := 0
	for _, job := range node.Jobs {
		suspended += count(job.Suspended)
	}
	available := node.Available()
	freeOfTotal := func(name string, spell func(int64) string) pbs.Attribute {
		total := available.N(name)
		return pbs.Attribute{Name: name + " f/t", Value: pbs.String(spell(max(total-node.Assigned.N(name), 0)) + "/" + spell(total))}
	}
	decimal := func(n int64) string { return strconv.FormatInt(n, 10) }
	return []pbs.Attribute{
		{Name: "State", Value: pbs.String(stateOf(node))},
		{Name: "Total Jobs", Value: pbs.Long(int64(len(node.Jobs)))},
		{Name: "Running Jobs", Value: pbs.Long(int64(len(node.Jobs) - suspended))},
		{Name: "Suspended Jobs", Value: pbs.Long(int64(suspended))},
		freeOfTotal(pbs.ResMem, roundSize),
		freeOfTotal(pbs.ResCPUs, decimal),
		freeOfTotal(resMICs, decimal),
		freeOfTotal(pbs.ResGPUs, decimal),
		{Name: "jobs", Value: jobList(node, fullIDs)},
	}
}

// roundSize is bytes to the nearest whole number of the largest unit that they fill.
func roundSize(bytes int64) string {
	power := 1
	for power < len(sizePrefixes) && bytes>>(10*(power+1)) > 0 {
		power++
	}
	return strconv.FormatInt((bytes>>(10*power-1)+1)/2, 10) + sizePrefixes[power-1:power] + "b"
}

// nodeTable prints a record's name and values as one row.
type nodeTable struct {
	out    *bufio.Writer
	header string
	// widths is negative for text, which stands at the left and is cut unless
	// long is set. The last column has no width.
	widths []int
	long   bool
}

func (t *nodeTable) record(name string, attributes []pbs.Attribute) {
	put(t.out, t.header)
	t.header = ""
	cell := name
	for at, width := range t.widths {
		switch cell = word(cell); {
		case width > 0:
			right(t.out, cell, width)
		case t.long:
			left(t.out, cell, -width)
		default:
			left(t.out, fit(cell, -width), -width)
		}
		cell = attributes[at].Text
	}
	put(t.out, cmp.Or(printable(cell), "--"), "\n")
}

func (*nodeTable) finish() {}
