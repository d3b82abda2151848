package launch

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// LimitCommand is the argument with which this program must call ExecLimited.
const LimitCommand = "exec-limited"

// Limits apply to each process of a job. Zero is no limit.
type Limits struct {
	Nice       int   `json:"nice,omitzero"`
	Resident   int64 `json:"pmem,omitzero"`
	Virtual    int64 `json:"pvmem,omitzero"`
	CPUSeconds int64 `json:"pcput,omitzero"`
	FileSize   int64 `json:"file,omitzero"`
	// Configured is the supervisor's to fill in. It is a pointer so that Limits can be compared.
	Configured *Ulimits `json:"configured,omitzero"`
}

func limitsOf(request *pbs.Request) Limits {
	return Limits{
		Nice:       int(request.List.N(pbs.ResNice)),
		Resident:   request.List.N(pbs.ResProcMem),
		Virtual:    request.List.N(pbs.ResProcVMem),
		CPUSeconds: pbs.Duration(request.List.N(pbs.ResProcCPU)).Seconds(),
		FileSize:   request.List.N(pbs.ResFile),
	}
}

// limitedCommand reaches the helper on descriptor 3, so the job's environment
// does not configure the helper's run-time.
type limitedCommand struct {
	Command command
	Limits  Limits
	// Await makes the helper wait for a byte on descriptor 4, which says that it has been confined.
	Await bool
}

// wrap returns the helper that runs c within the limits, and its descriptor 3.
// Limits belong to a whole process, so a thread cannot pass them on.
func (l Limits) wrap(c limitedCommand, marker string) (command, *os.File, error) {
	c.Limits = l
	fd, err := unix.MemfdCreate("command", unix.MFD_CLOEXEC)
	if err != nil {
		return command{}, nil, err
	}
	file := os.NewFile(uintptr(fd), "command")
	if err := gob.NewEncoder(file).Encode(c); err != nil {
		return command{}, nil, errors.Join(err, file.Close())
	}
	return command{Path: "/proc/self/exe", Args: []string{"pbsmom", LimitCommand}, Env: []string{marker}}, file, nil
}

// ExecLimited is the helper, which runs as the job's user. It replaces itself
// with the job, or exits with the status of a program that cannot be run.
func ExecLimited() {
	var order limitedCommand
	file := os.NewFile(3, "command")
	err := errors.Join(gob.NewDecoder(io.NewSectionReader(file, 0, 1<<30)).Decode(&order), file.Close())
	if err == nil && order.Await {
		signal := os.NewFile(4, "signal")
		_, err = signal.Read(make([]byte, 1))
		err = errors.Join(err, signal.Close())
	}
	if err == nil {
		err = order.exec()
	}
	fmt.Fprintf(os.Stderr, "%scannot run %q: %v\n", messagePrefix, order.Command.Path, err)
	os.Exit(exitCannotExecute)
}

func (c limitedCommand) exec() error {
	// The niceness is this thread's.
	runtime.LockOSThread()
	// This process is already over most limits on address space, so nothing
	// may allocate between setting one and execve.
	debug.SetGCPercent(-1)
	path, pathErr := syscall.BytePtrFromString(c.Command.Path)
	args, argsErr := syscall.SlicePtrFromStrings(c.Command.Args)
	env, envErr := syscall.SlicePtrFromStrings(c.Command.Env)
	if err := errors.Join(pathErr, argsErr, envErr); err != nil {
		return err
	}
	// Go raised the limit on open files at start-up. Only syscall.Exec puts it
	// back, and does so even if it fails.
	_ = syscall.Exec("", nil, nil)
	if c.Limits.Nice != 0 {
		if err := unix.Setpriority(unix.PRIO_PROCESS, 0, c.Limits.Nice); err != nil {
			fmt.Fprintf(os.Stderr, "%snice=%d does not apply: %v\n", messagePrefix, c.Limits.Nice, err)
		}
	}
	if c.Limits.Configured != nil {
		for _, limit := range *c.Limits.Configured {
			if err := lowerTo(limit.Resource, limit.Value); err != nil {
				return err
			}
		}
	}
	for _, limit := range [...]struct {
		resource int
		value    int64
	}{
		{unix.RLIMIT_RSS, c.Limits.Resident}, {unix.RLIMIT_CPU, c.Limits.CPUSeconds},
		{unix.RLIMIT_FSIZE, c.Limits.FileSize}, {unix.RLIMIT_AS, c.Limits.Virtual},
	} {
		if err := lower(limit.resource, limit.value); err != nil {
			return err
		}
	}
	_, _, errno := syscall.RawSyscall(syscall.SYS_EXECVE, uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&args[0])), uintptr(unsafe.Pointer(&env[0])))
	return errno
}

func lower(resource int, value int64) error {
	if value <= 0 {
		return nil
	}
	return lowerTo(resource, uint64(value))
}

func lowerTo(resource int, value uint64) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(resource, &limit); err != nil {
		return err
	}
	limit.Max = min(limit.Max, value)
	limit.Cur = limit.Max
	return unix.Setrlimit(resource, &limit)
}
