package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const maxNodes = 1_000_000

// Machine is the nodes of a virtual cluster.
type Machine struct {
	Nodes []Node
	// Source says where the list came from.
	Source string
}

// Node is one virtual node.
type Node struct {
	Name string
	Has  pbs.Resources
}

func (m *Machine) add(count int, has pbs.Resources) {
	for range count {
		m.Nodes = append(m.Nodes, Node{Name: "node" + strconv.Itoa(len(m.Nodes)+1), Has: has})
	}
}

// describeNodes spells nodes as --nodes takes them, with the commonest kinds first.
func describeNodes(nodes []Node) string {
	const mostKinds = 6
	var kinds []string
	counts := map[string]int{}
	for _, node := range nodes {
		kind := ""
		for _, resource := range node.Has {
			if resource.Kind.Numeric() && resource.Value != ampleMemory {
				kind += ":" + resource.Name + "=" + resource.Text
			}
		}
		if counts[kind]++; counts[kind] == 1 {
			kinds = append(kinds, kind)
		}
	}
	slices.SortStableFunc(kinds, func(a, b string) int { return counts[b] - counts[a] })
	var words []string
	rest := len(nodes)
	for _, kind := range kinds[:min(len(kinds), mostKinds)] {
		words, rest = append(words, strconv.Itoa(counts[kind])+kind), rest-counts[kind]
	}
	if rest > 0 {
		words = append(words, fmt.Sprintf("%d more", rest))
	}
	return strings.Join(words, " + ")
}

// ampleMemory is what a node has whose memory is not given, so that it is no limit.
var ampleMemory = pbs.Amount(pbs.KindSize, 1<<46)
