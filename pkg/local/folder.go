package local

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/server"
)

const (
	shapeFile    = "local.json"
	shapeVersion = 1
	mostNodes    = 1000
)

// Shape is what a local cluster is made of. Sizes are per node; where one is
// unset, the node has what the machine has.
type Shape struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Servers int    `json:"servers"`
	Nodes   int    `json:"nodes"`
	conf.Hardware
}

// Check refuses a shape that no cluster can have. Zero fields pass.
func (s Shape) Check() error {
	if err := server.CheckClusterName(s.Name); err != nil && s.Name != "" {
		return fmt.Errorf("--name %w", err)
	}
	if _, err := s.Resources(); err != nil {
		return fmt.Errorf("--%w", err)
	}
	switch {
	case !slices.Contains([]int{0, 1, 3, 5}, s.Servers):
		return fmt.Errorf("--servers %d: choose 1, 3 or 5", s.Servers)
	case s.Nodes < 0 || s.Nodes > mostNodes:
		return fmt.Errorf("--nodes %d: choose from 1 to %d", s.Nodes, mostNodes)
	}
	return nil
}

// folder is a cluster's folder, locked against a second "pbsserver local".
type folder struct {
	dir  string
	lock *os.File
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func claim(dir string) (*folder, error) {
	dir, err := conf.OwnFolder(dir)
	if err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("a cluster is running in %s already: use it, stop it, or choose another --dir (%w)", dir, err), lock.Close())
	}
	return &folder{dir: dir, lock: lock}, nil
}

// settle fills in a shape from the last start and the defaults, and saves it.
func (f *folder) settle(asked Shape) (Shape, error) {
	var last Shape
	saved, err := os.ReadFile(f.path(shapeFile))
	if err == nil {
		if err := json.Unmarshal(saved, &last); err != nil || last.Version != shapeVersion {
			return Shape{}, errors.Join(fmt.Errorf("%s is not in format %d", f.path(shapeFile), shapeVersion), err)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return Shape{}, err
	}
	if last.Name != "" && asked.Name != "" && asked.Name != last.Name {
		return Shape{}, fmt.Errorf("--name %s: the cluster in %s is called %s, and its job ids say so; leave out --name, or choose another --dir", asked.Name, f.dir, last.Name)
	}
	if asked.Servers != 0 && asked.Servers < last.Servers {
		return Shape{}, fmt.Errorf("--servers %d: the cluster in %s has %d, which it needs for its quorum; leave out --servers, or choose another --dir", asked.Servers, f.dir, last.Servers)
	}
	shape := Shape{
		Version: shapeVersion,
		Name:    cmp.Or(asked.Name, last.Name, "local"),
		Nodes:   cmp.Or(asked.Nodes, last.Nodes, 1),
		Servers: cmp.Or(asked.Servers, last.Servers, 1),

		Hardware: asked.Or(last.Hardware),
	}
	if shape == last {
		return shape, nil
	}
	encoded, err := json.Marshal(shape)
	return shape, errors.Join(err, conf.Publish(f.path(shapeFile), string(encoded)+"\n"))
}
