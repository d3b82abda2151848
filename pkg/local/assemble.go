package local

import (
	"context"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/server"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// assemble starts the daemons, and first sets up those that are new, as an
// admin would.
func (c *cluster) assemble(ctx context.Context) error {
	if !c.isSetUp("server1") {
		if err := c.found(); err != nil {
			return err
		}
	}
	var newServers []int
	for number := 1; number <= c.shape.Servers; number++ {
		if c.isSetUp(numbered("server", number)) {
			c.keepServer(ctx, number)
		} else {
			newServers = append(newServers, number)
		}
	}
	door := "server1"
	if c.isSetUp(loginNode) {
		door = loginNode
		c.keep(ctx, loginNode, "pbsmom", "--dir="+c.path(loginNode))
	}
	if err := c.leadCommandsTo(door); err != nil {
		return err
	}
	patient := *c.client
	patient.Patience = 10 * time.Minute
	for _, number := range newServers {
		if err := c.joinServer(ctx, &patient, number); err != nil {
			return err
		}
	}
	return c.joinNodes(ctx, &patient)
}

func (c *cluster) isSetUp(name string) bool { return link.CheckUnused(c.path(name)) != nil }

func (c *cluster) place(number int) (*server.Place, error) {
	name := numbered("server", number)
	address, err := link.FreeLoopbackAddress()
	return &server.Place{Dir: c.path(name), Name: name, Address: address}, err
}

func (c *cluster) found() error {
	config := pbs.NewConfig(c.shape.Name)
	if os.Getuid() == 0 {
		config.Server.Roots = pbs.AccessList{"root"}
	}
	place, err := c.place(1)
	if err != nil {
		return err
	}
	if err := server.Init(place, config); err != nil {
		return err
	}
	return conf.WriteForCommands(conf.ForCommands(place.Dir, config.Name))
}

// invite marks every host for managers, since they are all this machine.
func invite(ctx context.Context, client *api.Client, role pbs.HostRole) (trust.Token, error) {
	invited, err := client.Invite(ctx, api.Invitation{Role: role, Admin: true, Replace: true, Lifetime: 10 * pbs.Minute})
	if err != nil {
		return trust.Token{}, err
	}
	return trust.ParseToken(invited.Token)
}

func (c *cluster) joinServer(ctx context.Context, client *api.Client, number int) error {
	place, err := c.place(number)
	if err != nil {
		return err
	}
	token, err := invite(ctx, client, pbs.ServerHost)
	if err != nil {
		return err
	}
	if _, err := server.Join(ctx, place, token); err != nil {
		return err
	}
	if err := conf.WriteForCommands(conf.ForCommands(place.Dir, c.shape.Name)); err != nil {
		return err
	}
	c.keepServer(ctx, number)
	return nil
}

func (c *cluster) joinNodes(ctx context.Context, client *api.Client) error {
	members, err := client.Members(ctx)
	if err != nil {
		return err
	}
	tokens := map[pbs.HostRole]trust.Token{}
	join := func(folder, name string, role pbs.HostRole) (err error) {
		if c.isSetUp(folder) && slices.ContainsFunc(members.Nodes, func(m *pbs.Member) bool { return m.Name == name }) {
			return nil
		}
		if _, made := tokens[role]; !made {
			if tokens[role], err = invite(ctx, client, role); err != nil {
				return err
			}
		}
		dir, err := conf.OwnFolder(c.path(folder))
		if err != nil {
			return err
		}
		return link.JoinNode(ctx, dir, tokens[role], name, conf.Mom{})
	}
	for number := 1; number <= c.shape.Nodes; number++ {
		folder := numbered("mom", number)
		if err := join(folder, numbered("node", number), pbs.ComputeHost); err != nil {
			return err
		}
		if err := c.refit(folder, members.Servers); err != nil {
			return err
		}
		c.keep(ctx, folder, "pbsmom", "--dir="+c.path(folder))
	}
	if c.shape.Servers == 1 || c.isSetUp(loginNode) {
		return nil
	}
	// Jobs are listed as submitted from the login node, so it has this machine's name.
	host, err := os.Hostname()
	if err != nil || pbs.CheckHostName(host) != nil || strings.HasPrefix(host, "node") {
		host = loginNode
	}
	if err := join(loginNode, host, pbs.LoginHost); err != nil {
		return err
	}
	c.keep(ctx, loginNode, "pbsmom", "--dir="+c.path(loginNode))
	return c.leadCommandsTo(loginNode)
}

// refit gives a node the sizes of this start, and any server that has moved.
func (c *cluster) refit(folder string, servers []pbs.ServerStatus) error {
	settings, err := conf.ReadMom(c.path(folder))
	if err != nil {
		return err
	}
	wanted := settings
	wanted.Servers, wanted.Hardware = nil, c.shape.Hardware
	if c.shape.Nodes > 1 {
		// Each would give its first job the same CPU.
		wanted.Pin = new(false)
	}
	for _, server := range servers {
		wanted.Servers = append(wanted.Servers, server.Address)
	}
	if reflect.DeepEqual(wanted, settings) {
		return nil
	}
	return wanted.Write(c.path(folder))
}
