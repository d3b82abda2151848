package local

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/pbs"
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
	Nodes   int    `json:"nodes"`
	CPUs    int    `json:"ncpus,omitzero"`
	Mem     string `json:"mem,omitzero"`
	GPUs    *int   `json:"ngpus,omitzero"`
}

// Check refuses a shape that no cluster can have. Zero fields pass.
func (s Shape) Check() error {
	if s.Name != "" {
		// Listings cut a job id at its second dot.
		if err := pbs.CheckHostName(s.Name); err != nil || strings.Contains(s.Name, ".") {
			return fmt.Errorf("--name %q: use letters, digits, dashes and underscores", s.Name)
		}
	}
	if s.Mem != "" {
		if size, err := pbs.ParseValue(pbs.KindSize, s.Mem); err != nil || size.N < 1<<20 {
			return fmt.Errorf("--mem %s: write a size of at least 1mb, such as 16gb", s.Mem)
		}
	}
	switch {
	case s.Nodes < 0 || s.Nodes > mostNodes:
		return fmt.Errorf("--nodes %d: choose from 1 to %d", s.Nodes, mostNodes)
	case s.CPUs < 0:
		return fmt.Errorf("--ncpus %d: choose 1 or more", s.CPUs)
	case s.GPUs != nil && *s.GPUs < 0:
		return fmt.Errorf("--ngpus %d: choose 0 or more", *s.GPUs)
	}
	return nil
}

func (s Shape) hardwareFlags() (flags []string) {
	if s.CPUs > 0 {
		flags = append(flags, "--ncpus="+strconv.Itoa(s.CPUs))
	}
	if s.Mem != "" {
		flags = append(flags, "--mem="+s.Mem)
	}
	if s.GPUs != nil {
		flags = append(flags, "--ngpus="+strconv.Itoa(*s.GPUs))
	}
	return flags
}

// folder is a cluster's folder, locked against a second "pbsserver local".
type folder struct {
	dir  string
	lock *os.File
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func claim(dir string) (*folder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(dir, "\n\r") {
		return nil, fmt.Errorf("--dir %q: choose a name without line breaks", dir)
	}
	if os.Getuid() == 0 {
		// Every user must reach the socket, and their jobs the node's files.
		syscall.Umask(0o022)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := secure(lock); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &folder{dir: dir, lock: lock}, nil
}

// secure locks a folder, and makes sure that nobody else can put files where
// the daemons will trust them.
func secure(dir *os.File) error {
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(dir.Fd()), &stat); err != nil {
		return err
	}
	if int(stat.Uid) != os.Getuid() || stat.Mode&syscall.S_ISVTX != 0 {
		return fmt.Errorf("%s is shared or belongs to another user: choose a new folder, or one of your own", dir.Name())
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("a cluster is running in %s already: use it, stop it, or choose another --dir (%w)", dir.Name(), err)
	}
	mode := fs.FileMode(stat.Mode).Perm() &^ 0o022
	if os.Getuid() == 0 {
		mode |= 0o011
	}
	return dir.Chmod(mode)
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
	shape := Shape{
		Version: shapeVersion,
		Name:    cmp.Or(asked.Name, last.Name, "local"),
		Nodes:   cmp.Or(asked.Nodes, last.Nodes, 1),
		CPUs:    cmp.Or(asked.CPUs, last.CPUs),
		Mem:     cmp.Or(asked.Mem, last.Mem),
		GPUs:    cmp.Or(asked.GPUs, last.GPUs),
	}
	encoded, err := json.Marshal(shape)
	return shape, errors.Join(err, publish(f.path(shapeFile), string(encoded)+"\n"))
}
