package mom

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
)

// homeFile names the host and the folder in which a node joined. A server
// cannot tell a copy of the folder from the node, and would send it the runs
// that it lacks, so the copy has to notice by itself.
const homeFile = "joined-at"

func home(dir string) (string, error) {
	dir, err := filepath.EvalSymlinks(dir)
	return link.HostName() + ":" + dir, err
}

func markHome(dir string) error {
	here, err := home(dir)
	if err != nil {
		return err
	}
	return conf.Publish(filepath.Join(dir, homeFile), here+"\n")
}

func checkHome(dir string) error {
	path := filepath.Join(dir, homeFile)
	marked, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	here, homeErr := home(dir)
	if err := errors.Join(err, homeErr); err != nil {
		return err
	}
	if joined := strings.TrimSuffix(string(marked), "\n"); joined != here {
		return fmt.Errorf("this node joined at %s, but is now at %s. A copy would run its jobs twice: empty the folder, and run pbsmom join. If the node was only moved or renamed, delete %s", joined, here, path)
	}
	return nil
}
