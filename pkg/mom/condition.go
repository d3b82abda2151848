package mom

import (
	"sync"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// condition gathers what the parts of a node say about its fitness, and keeps
// the server told.
type condition struct {
	mu      sync.Mutex
	present pbs.Condition
	tell    func(api.FromNode)
}

// update lets a part of the node change its own fields.
func (c *condition) update(edit func(*pbs.Condition)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.present
	if edit(&c.present); c.present != before && c.tell != nil {
		c.tell(api.FromNode{Condition: new(c.present)})
	}
}

// fromSupervisor takes over the fields that the supervisor knows about.
func (c *condition) fromSupervisor(said pbs.Condition) {
	c.update(func(present *pbs.Condition) {
		present.Containment, present.Thrashing, present.Shed = said.Containment, said.Thrashing, said.Shed
	})
}

// open starts a session with a Hello that has the present condition.
func (c *condition) open(up *uplink, server *session, hello api.Hello) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hello.Condition, c.tell = c.present, up.send
	up.open(server, hello)
}
