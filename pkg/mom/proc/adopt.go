package proc

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Adopt takes over a family that an earlier process started during this boot.
// The origin lacks a PID if that process died around the fork. The leader may
// have ended, and its status is never known.
func (t *Tracker) Adopt(origin Origin) *Family {
	leader, found := findLeader(origin)
	f := t.newFamily(origin)
	f.adopted = true
	if found {
		f.origin.PID, f.origin.Before, f.session = leader.pid, leader.born, leader.pid
		f.see(leader)
		go func() {
			leader.await()
			close(f.exited)
		}()
	} else {
		close(f.exited)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.families[f] = struct{}{}
	return f
}

func findLeader(origin Origin) (leader process, found bool) {
	if origin.PID != 0 {
		leader, found = inspect(origin.PID)
		return leader, found && origin.precedes(leader) && leader.born <= origin.Before
	}
	for _, p := range everyProcess() {
		if p.pid != p.session || !origin.precedes(p) || found && leader.born <= p.born {
			continue
		}
		// The pipe gives away a leader that has already cleared its environment.
		stdin, _ := os.Readlink(p.path("fd/0"))
		shown := p.badge()
		if shown == origin.badge() || shown.uid == origin.UID && stdin == fmt.Sprintf("pipe:[%d]", origin.Stdin) {
			leader, found = p, true
		}
	}
	return leader, found
}

// await returns when a process that is not our child has ended.
func (p process) await() {
	for {
		fd, err := unix.PidfdOpen(p.pid, 0)
		now, ok := inspect(p.pid)
		ended := !ok || now.born != p.born || now.dead
		if err == nil {
			if !ended {
				_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
			}
			_ = unix.Close(fd)
		}
		if ended || err == nil {
			return
		}
		if !errors.Is(err, unix.EINTR) {
			time.Sleep(time.Second) // out of descriptors or memory
		}
	}
}

// survey scans /proc for members of adopted families, whose orphans go to init
// and not to us, unless a scan has begun within that age.
func (t *Tracker) survey(age time.Duration) {
	oldest := Uptime() - age
	t.surveyMu.Lock()
	defer t.surveyMu.Unlock()
	if t.surveyed > oldest {
		return
	}
	t.surveyed = Uptime()
	var adopted []*Family
	t.mu.Lock()
	for f := range t.families {
		if f.adopted || f.attached {
			adopted = append(adopted, f)
		}
	}
	t.mu.Unlock()
	for _, p := range everyProcess() {
		if f := t.ownerAmong(adopted, p); f != nil {
			t.mu.Lock()
			f.see(p)
			t.mu.Unlock()
		}
	}
}

func (t *Tracker) ownerAmong(families []*Family, p process) *Family {
	var older []*Family
	t.mu.Lock()
	for _, f := range families {
		if !f.origin.precedes(p) && !f.attached {
			continue
		}
		if f.knows(p) {
			t.mu.Unlock()
			return f
		}
		older = append(older, f)
	}
	t.mu.Unlock()
	if len(older) == 0 {
		return nil
	}
	shown := p.badge()
	for _, f := range older {
		if f.origin.badge() == shown {
			return f
		}
	}
	return nil
}
