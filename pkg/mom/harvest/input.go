package harvest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// input finds the time of the owner's last input. A terminal shows it as its
// access time. An event device does not, and so is read; that takes nothing
// from its other readers, and only the type of an event is looked at.
type input struct {
	patterns []string
	// memo is a file whose time is that of the last event, for a later pbsmom.
	memo      string
	lastEvent time.Time
	open      map[string]int
	isJobs    func(device uint64) bool
	terminals map[string]terminal
}

type terminal struct {
	accessed time.Time
	jobs     bool
}

func newInput(patterns []string, memo string, isJobs func(uint64) bool) input {
	in := input{patterns: patterns, memo: memo, isJobs: isJobs, open: map[string]int{}, terminals: map[string]terminal{}}
	if info, err := os.Stat(memo); err == nil {
		in.lastEvent = info.ModTime()
	}
	return in
}

// devices looks anew each time, since terminals and keyboards come and go.
func (in *input) devices() map[string]*unix.Stat_t {
	found := map[string]*unix.Stat_t{}
	for _, pattern := range in.patterns {
		paths, _ := filepath.Glob(pattern) // checked with the settings
		for _, path := range paths {
			if stat := new(unix.Stat_t); unix.Stat(path, stat) == nil {
				found[path] = stat
			}
		}
	}
	return found
}

func isEventDevice(stat *unix.Stat_t) bool {
	const inputMajor, firstEventMinor = 13, 64
	return stat.Mode&unix.S_IFMT == unix.S_IFCHR && unix.Major(stat.Rdev) == inputMajor && unix.Minor(stat.Rdev) >= firstEventMinor
}

func (in *input) checkAccess() error {
	for path, stat := range in.devices() {
		if isEventDevice(stat) && errors.Is(unix.Access(path, unix.R_OK), fs.ErrPermission) {
			return fmt.Errorf("%s cannot be read", path)
		}
	}
	return nil
}

func (in *input) latest(now time.Time) time.Time {
	var typed time.Time
	for path, stat := range in.devices() {
		if isEventDevice(stat) {
			in.listen(path)
		} else if t := in.terminal(path, stat); !t.jobs && t.accessed.After(typed) {
			typed = t.accessed
		}
	}
	if in.drain() {
		in.lastEvent = now
		_ = os.WriteFile(in.memo, nil, 0o600) // without it a restart forgets the event
	}
	if typed.After(in.lastEvent) {
		return typed
	}
	return in.lastEvent
}

// terminal asks whose a device is at each new input, so that an interactive
// job does not drive itself off the machine.
func (in *input) terminal(path string, stat *unix.Stat_t) terminal {
	t, accessed := in.terminals[path], time.Unix(stat.Atim.Unix())
	if !t.accessed.Equal(accessed) {
		t = terminal{accessed: accessed, jobs: stat.Rdev != 0 && in.isJobs(stat.Rdev)}
		in.terminals[path] = t
	}
	return t
}

func (in *input) listen(path string) {
	if _, listening := in.open[path]; !listening {
		if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
			in.open[path] = fd
		}
	}
}

// An input_event is a time of two words, a type, a code and a value.
const (
	eventType = 2 * unix.SizeofLong
	eventSize = eventType + 8
)

// drain reports whether a key was pressed or a pointer moved. Lids and
// accelerometers send other types of event.
func (in *input) drain() (touched bool) {
	events := make([]byte, 64*eventSize)
	for path, fd := range in.open {
		n, err := unix.Read(fd, events)
		for ; n > 0; n, err = unix.Read(fd, events) {
			for event := range slices.Chunk(events[:n-n%eventSize], eventSize) {
				kind := binary.NativeEndian.Uint16(event[eventType:])
				touched = touched || kind == unix.EV_KEY || kind == unix.EV_REL
			}
		}
		if !errors.Is(err, unix.EAGAIN) {
			_ = unix.Close(fd) // it has been unplugged
			delete(in.open, path)
		}
	}
	return touched
}

func (in *input) close() {
	for _, fd := range in.open {
		_ = unix.Close(fd) // only read from
	}
}
