// Package local runs a whole cluster on one machine: the real daemons, each a
// process with its own folder, joined by tokens and restarted if it dies.
package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// These exit statuses of pbsserver tell whoever started it not to start it again.
const (
	// ExitTerminated follows qterm.
	ExitTerminated = 3
	// ExitExpelled means that the server is no longer one of the cluster's.
	ExitExpelled = 4
)

// loginNode takes the commands of a cluster with several servers, so that they
// depend on none of them.
const loginNode = "login1"

// Run keeps a cluster going in the folder until the context ends or a manager
// runs qterm. Zero fields of the shape are as at the last start.
func Run(ctx context.Context, dir string, shape Shape, out io.Writer) error {
	folder, err := claim(dir)
	if err != nil {
		return err
	}
	defer folder.lock.Close()
	if shape, err = folder.settle(shape); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	c := &cluster{folder: folder, shape: shape, bin: filepath.Dir(self), out: out, ready: make(chan struct{})}
	c.client = &api.Client{Conf: conf.ForCommands(c.dir, shape.Name)}
	if err := errors.Join(c.withdraw(), conf.WriteForCommands(c.client.Conf)); err != nil {
		return err
	}
	return errors.Join(c.run(ctx), c.withdraw())
}

type cluster struct {
	*folder
	shape  Shape
	bin    string
	client *api.Client
	out    io.Writer

	// ready is closed once the cluster takes jobs.
	ready   chan struct{}
	stop    context.CancelCauseFunc
	keepers sync.WaitGroup
}

// announce writes a file that means nothing after a crash, so it needs no sync.
func announce(path, content string) error {
	if err := os.WriteFile(path+"~", []byte(content), 0o644); err != nil {
		return err
	}
	return os.Rename(path+"~", path)
}

// withdraw removes the signs that the cluster takes jobs.
func (c *cluster) withdraw() error {
	for _, path := range []string{c.path("env"), c.client.Socket} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// leadCommandsTo makes the cluster's socket that of one of its daemons.
func (c *cluster) leadCommandsTo(daemon string) error {
	link := c.client.Socket + "~"
	_ = os.Remove(link) // Symlink tells if it is still there
	return errors.Join(os.Symlink(conf.ForCommands(daemon, "").Socket, link), os.Rename(link, c.client.Socket))
}

func numbered(stem string, number int) string { return stem + strconv.Itoa(number) }

func (c *cluster) keep(ctx context.Context, name, program string, args ...string) {
	d := &daemon{name: name, dir: c.path(name), program: filepath.Join(c.bin, program), args: args, out: c.out}
	c.keepers.Go(func() { c.stop(d.keep(ctx, c.ready)) })
}

func (c *cluster) keepServer(ctx context.Context, number int) {
	dir := "--dir=" + c.path(numbered("server", number))
	c.keep(ctx, numbered("server", number), "pbsserver", "run", dir)
	c.keep(ctx, numbered("sched", number), "pbssched", dir)
}

func (c *cluster) run(ctx context.Context) error {
	ctx, c.stop = context.WithCancelCause(ctx)
	defer c.keepers.Wait()
	defer c.stop(nil)
	if err := c.assemble(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	if c.awaitReady(ctx) {
		env := fmt.Sprintf("export PBS_CONF_FILE=%s\nexport PATH=%s:\"$PATH\"\n", conf.Quote(c.client.Path), conf.Quote(c.bin))
		if err := announce(c.path("env"), env); err != nil {
			return err
		}
		close(c.ready)
		fmt.Fprintf(c.out, "Cluster %s takes jobs. To use it from another shell:\n  . %s\nCtrl-C stops it. Running jobs go on, and it carries on when started again.\n", c.shape.Name, c.path("env"))
	}
	<-ctx.Done()
	if failure, ok := errors.AsType[*startFailure](context.Cause(ctx)); ok {
		return failure
	}
	return nil
}

// awaitReady waits until the scheduler and every node have connected, and
// every server has its vote.
func (c *cluster) awaitReady(ctx context.Context) bool {
	for !c.whole(ctx) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(5 * time.Millisecond):
		}
	}
	return true
}

func (c *cluster) whole(ctx context.Context) bool {
	status, err := c.client.Cluster(ctx)
	if err != nil || !status.SchedulerConnected {
		return false
	}
	nodes, _ := c.client.Nodes(ctx) // none is too few
	if up := slices.DeleteFunc(nodes, func(node pbs.NodeStatus) bool { return !node.Up }); len(up) < c.shape.Nodes {
		return false
	}
	members, err := c.client.Members(ctx)
	return err == nil && !slices.ContainsFunc(members.Servers, func(s pbs.ServerStatus) bool { return !s.Serves() })
}
