package proc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// ErrClosed refuses a newcomer to a family whose leader has ended.
var ErrClosed = errors.New("the job has ended on this node")

// Joiner is a member that does not descend from the leader.
type Joiner struct {
	PID  int           `json:"pid"`
	Born time.Duration `json:"born"`
	// Attached is true if others started it, so its orphans do not come to us.
	Attached bool `json:"attached,omitzero"`
}

// Joiners are those that were alive at the last look. Rejoin takes them.
func (f *Family) Joiners() []Joiner {
	f.tracker.mu.Lock()
	defer f.tracker.mu.Unlock()
	return slices.Clone(f.joiners)
}

// Rejoin tells an adopted or inherited family of its joiners.
func (f *Family) Rejoin(joiners []Joiner) {
	f.tracker.mu.Lock()
	defer f.tracker.mu.Unlock()
	for _, joiner := range joiners {
		f.join(joiner)
	}
}

func (f *Family) join(joiner Joiner) {
	f.joiners = append(f.joiners, joiner)
	f.attached = f.attached || joiner.Attached
	f.see(process{pid: joiner.PID, born: joiner.Born})
}

// scattered is true if members may have a parent that is neither a member nor we.
func (f *Family) scattered() bool {
	f.tracker.mu.Lock()
	defer f.tracker.mu.Unlock()
	return f.adopted || f.attached
}

// fosters is true if the family's orphans may come to us.
func (f *Family) fosters() bool { return !f.adopted || f.hosting }

// inJoinersSession also drops a joiner whose pid p has reused.
func (f *Family) inJoinersSession(p process) bool {
	f.joiners = slices.DeleteFunc(f.joiners, func(j Joiner) bool { return j.PID == p.pid && j.Born != p.born })
	return slices.ContainsFunc(f.joiners, func(j Joiner) bool { return j.PID == p.session })
}

func (f *Family) leaderEnded() bool {
	select {
	case <-f.exited:
		return true
	default:
		return false
	}
}

// StartGuest runs a program as one more member, in a session of its own.
func (f *Family) StartGuest(path string, args []string, attr *syscall.ProcAttr) error {
	t := f.tracker
	t.mu.Lock()
	if _, tracked := t.families[f]; !tracked || f.leaderEnded() {
		t.mu.Unlock()
		return ErrClosed
	}
	f.hosting, f.arriving, t.starting[f] = true, f.arriving+1, struct{}{}
	t.mu.Unlock()

	attr.Sys.Setsid = true
	pid, err := syscall.ForkExec(path, args, attr)

	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.own(f, pid)
		if end, ended := f.early[pid]; ended {
			t.collect(pid, end)
		} else if p, ok := inspect(pid); ok {
			f.join(Joiner{PID: pid, Born: p.born})
		}
	}
	if f.arriving--; f.arriving == 0 {
		delete(t.starting, f)
		f.early = nil
	}
	return err
}

// Attach makes a process of the family's user, and its descendants, members.
// It returns their pids.
func (f *Family) Attach(pid int) ([]int, error) {
	p, ok := inspect(pid)
	if !ok || p.dead {
		return nil, fmt.Errorf("there is no process %d on this node", pid)
	}
	if !p.belongsTo(f.origin.UID) {
		return nil, fmt.Errorf("process %d does not belong to the job's user alone", pid)
	}
	if self, _ := inspect(os.Getpid()); self.descendsFrom(pid) {
		return nil, fmt.Errorf("process %d runs this node, and cannot be part of a job", pid)
	}
	if slices.ContainsFunc(f.current(), func(member process) bool { return member.pid == pid }) {
		return nil, nil
	}
	t := f.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	taken := p.descendsFrom(os.Getpid())
	for other := range t.families {
		taken = taken || other != f && other.knows(p)
	}
	if taken {
		return nil, fmt.Errorf("process %d is part of another job", pid)
	}
	f.join(Joiner{PID: pid, Born: p.born, Attached: true})
	var pids []int
	for _, member := range withDescendants([]process{p}, 0) {
		f.see(member)
		pids = append(pids, member.pid)
	}
	return pids, nil
}

// belongsTo checks the start time last, so the ids are not a later process's.
func (p process) belongsTo(uid uint32) bool {
	entry, err := procfs.NewProc(p.pid)
	if err != nil {
		return false
	}
	status, err := entry.NewStatus()
	now, ok := inspect(p.pid)
	id := uint64(uid)
	return err == nil && ok && now.born == p.born && status.UIDs == [4]uint64{id, id, id, id}
}

// descendsFrom is also true of the process itself.
func (p process) descendsFrom(ancestor int) bool {
	for ok := true; ok; p, ok = inspect(p.parent) {
		if p.pid == ancestor {
			return true
		}
	}
	return false
}
