package state

import (
	"math"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The first columns of a node's lane. Seats make exclusive use one more
// resource: a job that shares the node takes one, and one that does not all.
const (
	cpuColumn = iota
	seatColumn

	allSeats = 1 << 32
	// unlimited leaves room for sums.
	unlimited = math.MaxInt64 / 4
)

// columns numbers the resources that chunks use up on a node.
type columns []pbs.ResourceDef

func columnsOf(config *pbs.Config) columns {
	c := columns{cpuColumn: {Name: pbs.ResCPUs, Flags: "n"}, seatColumn: {}}
	for _, def := range slices.Concat(pbs.BuiltinResources, config.Resources) {
		if def.ConsumedBy(0) && def.Name != pbs.ResCPUs {
			c = append(c, def)
		}
	}
	return c
}

// find is -1 for a resource that is not used up.
func (c columns) find(resource string) int {
	for column := range c {
		if c[column].Name == resource {
			return column
		}
	}
	return -1
}

// capacity is what a node has. Virtual memory counts only where a site has
// said how much that is.
func (c columns) capacity(available pbs.Resources) amounts {
	has := make(amounts, len(c))
	for column, def := range c {
		value, set := available.Get(def.Name)
		if has[column] = value.N; !set && def.Name == pbs.ResVMem {
			has[column] = unlimited
		}
	}
	has[seatColumn] = allSeats
	return has
}

// demand is a stretch of equal chunks, the first of which has that number.
type demand struct {
	pbs.Chunk
	number int
	// takes is what each chunk uses up, and properties what its node must offer.
	takes      amounts
	properties pbs.Resources
}

// demands splits the first chunk off if some resource is used up by it alone.
func (c columns) demands(request *pbs.Request) []demand {
	list := make([]demand, 0, len(request.Chunks))
	number := 0
	for _, chunk := range request.Chunks {
		d, firstOnly := c.demand(chunk, number)
		if firstOnly && chunk.Count > 1 {
			d.Count = 1
			list = append(list, d)
			d, _ = c.demand(pbs.Chunk{Count: chunk.Count - 1, Resources: chunk.Resources}, 1)
		}
		list, number = append(list, d), number+chunk.Count
	}
	return list
}

func (c columns) demand(chunk pbs.Chunk, number int) (d demand, firstOnly bool) {
	d = demand{Chunk: chunk, number: number, takes: make(amounts, len(c))}
	for _, want := range chunk.Resources {
		switch column := c.find(want.Name); {
		case want.Name == pbs.ResMPIProcs || want.Name == pbs.ResOMPThreads:
		case column >= 0 && c[column].ConsumedBy(number):
			d.takes[column] = want.N
			firstOnly = firstOnly || !c[column].ConsumedBy(1)
		default:
			d.properties = append(d.properties, want)
		}
	}
	return d, firstOnly
}

// pool is resources_available of a queue, or of the server, as a lane.
type pool struct {
	lane
	poolSize
}

type poolSize struct {
	// queue is empty for the server.
	queue    string
	resource string
	size     int64
}

func poolSizes(config *pbs.Config) (sizes []poolSize) {
	add := func(queue string, rules *pbs.Rules) {
		for _, resource := range rules.Available {
			if def, _ := config.Resource(resource.Name); def.Pooled() {
				sizes = append(sizes, poolSize{queue, resource.Name, resource.N})
			}
		}
	}
	add("", &config.Server.Rules)
	for _, queue := range config.Queues {
		add(queue.Name, &queue.Rules)
	}
	return sizes
}

// drawnBy is how much of the pool a request in that queue takes.
func (p *pool) drawnBy(queue string, request *pbs.Request) int64 {
	if p.queue != "" && p.queue != queue {
		return 0
	}
	return request.List.N(p.resource)
}
