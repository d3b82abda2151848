// Package local runs a whole cluster on one machine: the real daemons, each a
// process with its own folder, restarted if it dies.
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
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// ExitTerminated is pbsserver's exit status after qterm. It tells whoever
// started the server not to start it again.
const ExitTerminated = 3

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
	c := &cluster{folder: folder, shape: shape, bin: filepath.Dir(self), out: out}
	c.client = &api.Client{Conf: api.Conf{Path: c.path("pbs.conf"), Server: shape.Name, Socket: c.path("pbs.sock")}}
	if err := c.prepare(); err != nil {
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
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func (c *cluster) prepare() error {
	conf := fmt.Sprintf("PBS_SERVER=%s\nPBS_SOCKET=%s\nPBS_EXEC=%s\nPBS_HOME=%s\n",
		c.shape.Name, quote(c.client.Socket), quote(filepath.Dir(c.bin)), quote(c.dir))
	return errors.Join(c.withdraw(), publish(c.client.Path, conf))
}

func publish(path, content string) error {
	return renameio.WriteFile(path, []byte(content), 0o644, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o644))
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

func (c *cluster) daemons() []*daemon {
	conf := "--conf=" + c.client.Path
	server := []string{"pbsserver", "run", conf, "--dir=" + c.path("server1"), "--id=server1"}
	if os.Getuid() == 0 {
		server = append(server, "--allow-root")
	}
	list := []*daemon{c.daemon("server1", server...), c.daemon("sched1", "pbssched", conf)}
	for number := 1; number <= c.shape.Nodes; number++ {
		name := "mom" + strconv.Itoa(number)
		args := []string{"pbsmom", conf, "--dir=" + c.path(name), "--name=node" + strconv.Itoa(number)}
		list = append(list, c.daemon(name, append(args, c.shape.hardwareFlags()...)...))
	}
	return list
}

func (c *cluster) daemon(name string, args ...string) *daemon {
	return &daemon{name: name, dir: c.path(name), program: filepath.Join(c.bin, args[0]), args: args[1:], out: c.out}
}

func (c *cluster) run(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	var keepers sync.WaitGroup
	defer keepers.Wait()
	defer stop(nil)
	ready := make(chan struct{})
	for _, d := range c.daemons() {
		keepers.Go(func() { stop(d.keep(ctx, ready)) })
	}
	if c.awaitReady(ctx) {
		env := fmt.Sprintf("export PBS_CONF_FILE=%s\nexport PATH=%s:\"$PATH\"\n", quote(c.client.Path), quote(c.bin))
		if err := publish(c.path("env"), env); err != nil {
			return err
		}
		close(ready)
		fmt.Fprintf(c.out, "Cluster %s takes jobs. To use it from another shell:\n  . %s\nCtrl-C stops it. Running jobs go on, and it carries on when started again.\n", c.shape.Name, c.path("env"))
	}
	<-ctx.Done()
	if failure, ok := errors.AsType[*startFailure](context.Cause(ctx)); ok {
		return failure
	}
	return nil
}

// awaitReady waits until the scheduler and every node have connected.
func (c *cluster) awaitReady(ctx context.Context) bool {
	for {
		status, statusErr := c.client.Cluster(ctx)
		nodes, nodesErr := c.client.Nodes(ctx)
		up := slices.DeleteFunc(nodes, func(node pbs.NodeStatus) bool { return !node.Up })
		if statusErr == nil && nodesErr == nil && status.SchedulerConnected && len(up) >= c.shape.Nodes {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(10 * time.Millisecond):
		}
	}
}
