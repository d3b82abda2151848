package proc

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Brand shows which node's folder a process came from, even when all that the
// folder held is lost. A process carries it twice: in its marker, and as its
// soft limit on file locks. Linux ignores that limit, yet passes it on to
// every descendant, also to one that clears its environment.
type Brand struct {
	dir    string
	number uint64
}

// BrandOf depends only on the folder's path.
func BrandOf(dir string) (Brand, error) {
	dir, err := filepath.EvalSymlinks(dir)
	sum := sha256.Sum256([]byte(dir))
	// Positive for a shell's ulimit, and above any limit that a person would set.
	return Brand{dir: dir, number: binary.BigEndian.Uint64(sum[:])>>2 | 1<<62}, err
}

// Name is the brand in letters and digits.
func (b Brand) Name() string { return strconv.FormatUint(b.number, 36) }

// Marker is the value of MarkerVariable for the family of that name.
func (b Brand) Marker(name string) string { return b.Name() + "." + name }

// Wear passes the brand to all future descendants of this process. It fails
// under a hard limit on file locks, which leaves the marker alone to go by.
func (b Brand) Wear() error {
	return unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: b.number, Max: unix.RLIM_INFINITY})
}

func (b Brand) isOn(p process) bool {
	// Unlike prlimit, the file needs no privilege.
	limits, _ := os.ReadFile(p.path("limits")) // unreadable is the same as unbranded
	if !strings.Contains(string(limits), fmt.Sprintf(" %d ", b.number)) && !strings.HasPrefix(p.badge().marker, b.Marker("")) {
		return false
	}
	// In a container, the same path can be another node's folder.
	ours, ourErr := os.Stat(b.dir)
	theirs, theirErr := os.Stat(p.path("root") + b.dir)
	return ourErr != nil || theirErr != nil || os.SameFile(ours, theirs)
}

// KillAll kills the processes that carry the brand, and their descendants, and
// waits until they are gone. It spares this process and its ancestors. It
// returns how many it found, and false if some outlast its patience.
func (b Brand) KillAll() (count int, gone bool) {
	h := hunt{brand: b, settled: map[int]bool{}, doomed: map[int]time.Duration{}}
	for p, ok := inspect(os.Getpid()); ok; p, ok = inspect(p.parent) {
		h.settled[p.pid] = true
	}
	for deadline := Uptime() + killPatience; Uptime() < deadline; time.Sleep(time.Millisecond) {
		if h.pass() {
			return len(h.doomed), true
		}
	}
	return len(h.doomed), false
}

type hunt struct {
	brand Brand
	// settled are the pids that need no second look.
	settled map[int]bool
	// doomed has the start time of each process found.
	doomed map[int]time.Duration
}

// pass reports whether nothing is left. A process that ends before it has been
// looked at may have left a child that the list lacks, and so calls for another pass.
func (h *hunt) pass() (clean bool) {
	entries, err := procfs.AllProcs()
	clean = err == nil
	var found []process
	for _, entry := range entries {
		if h.settled[entry.PID] {
			continue
		}
		branded := h.brand.isOn(process{pid: entry.PID})
		switch p, ok := inspect(entry.PID); {
		case !ok:
			// Where /proc hides others' processes, it stays unreadable.
			h.settled[entry.PID], clean = true, false
		case branded || h.isDoomed(p):
			found, clean = append(found, p), false
		default:
			h.settled[p.pid] = true
		}
	}
	for _, p := range withDescendants(found, 0) {
		h.doomed[p.pid] = p.born
		// One that is out of reach is another user's, who has copied the brand.
		h.settled[p.pid] = p.dead || p.signal(syscall.SIGKILL) != nil
	}
	return clean
}

func (h *hunt) isDoomed(p process) bool {
	born, known := h.doomed[p.pid]
	return known && born == p.born
}
