package launch

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// spareNodeFiles is how many unused node files may wait for another job.
const spareNodeFiles = 64

// spool is the folder of script copies and node files. Jobs with the same
// hosts share a node file, which saves a short job two changes to a folder.
type spool struct {
	dir string
	mu  sync.Mutex
	// users counts the jobs of each node file.
	users map[string]int
	spare int
}

// writeNew gives a new file exactly that mode, whatever the umask.
func writeNew(path string, content []byte, mode os.FileMode, owner User) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err == nil && owner.Switch {
		err = file.Chown(int(owner.UID), int(owner.GID))
	}
	if err = errors.Join(err, file.Chmod(mode), file.Close()); err != nil {
		_ = os.Remove(path) // the first error says more
	}
	return err
}

func (s *spool) addScript(plan *Plan) (string, error) {
	// A child forked meanwhile would hold the file open for writing, and the
	// script would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return createUnique(filepath.Join(s.dir, plainName(plan.Job)), ".SC", func(path string) error {
		return writeNew(path, plan.Script, 0o700, plan.User)
	})
}

// addNodeFile shares the file among the jobs that give the same owner.
func (s *spool) addNodeFile(owner, hosts string) (string, error) {
	path := filepath.Join(s.dir, string(pbs.DigestOf([]byte(owner + "\n" + hosts)))[:24]+".nodes")
	s.hold(path)
	return path, writeNodeFile(path, hosts)
}

// RewriteNodeFile is for a job of several nodes, whose file is its own.
func (s *Site) RewriteNodeFile(hosts string) error { return writeNodeFile(string(s.NodeFile), hosts) }

func writeNodeFile(path, hosts string) error {
	// Compared, because a job of the daemon's own user can edit it.
	if content, err := os.ReadFile(path); err == nil && string(content) == hosts {
		return nil
	}
	fresh := path + "." + rand.Text()
	if err := writeNew(fresh, []byte(hosts), 0o644, User{}); err != nil {
		return err
	}
	return os.Rename(fresh, path)
}

func (s *spool) hold(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if count, known := s.users[path]; known && count == 0 {
		s.spare--
	}
	s.users[path]++
}

func (s *spool) release(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users[path]--; s.users[path] > 0 {
		return
	}
	if s.spare < spareNodeFiles {
		s.spare++
		return
	}
	delete(s.users, path)
	_ = os.Remove(path) // the next sweep tries again
}

// sweep removes what earlier supervisors left, but for the files of those sites.
func (s *spool) sweep(sites []*Site) error {
	scripts := map[string]bool{}
	for _, site := range sites {
		scripts[string(site.Script)] = true
		if site.NodeFile != "" {
			s.hold(string(site.NodeFile))
		}
	}
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if path := filepath.Join(s.dir, entry.Name()); !scripts[path] && s.users[path] == 0 {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
