package task

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"
)

// terminalLinger is how long a terminal is read after its task has ended, in
// case something in the background keeps it open.
const terminalLinger = 200 * time.Millisecond

// Agent starts tasks for one caller.
type Agent struct {
	session *yamux.Session
	going   atomic.Int64
	// last is the status of the task that ended last.
	last atomic.Int64
	// terminals hang up when the caller has gone.
	terminals sync.WaitGroup
	// attended is the latest task to have had a terminal.
	attended atomic.Pointer[running]
}

// Busy reports whether a task is running.
func (a *Agent) Busy() bool { return a.going.Load() > 0 }

// HasTerminal reports whether a task has had a terminal.
func (a *Agent) HasTerminal() bool { return a.attended.Load() != nil }

// AtPrompt reports whether a login shell has its terminal to itself. Such a
// shell ignores SIGTERM, and ends only by a hang-up.
func (a *Agent) AtPrompt() bool {
	r := a.attended.Load()
	if r == nil || !r.login {
		return false
	}
	foreground := r.cmd.Process.Pid
	r.controlTerminal(func(fd int) {
		if group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil {
			foreground = int(group)
		}
	})
	return foreground == r.cmd.Process.Pid
}

// Serve returns once the caller has gone, with the status of the last task.
// Tasks without a terminal go on, as they would after ssh.
func (a *Agent) Serve(conn io.ReadWriteCloser) (status int, err error) {
	if a.session, err = yamux.Server(conn, patientConfig()); err != nil {
		return 0, err
	}
	defer a.session.Close()
	a.last.Store(signalBase + int64(syscall.SIGHUP))
	for {
		var streams [3]net.Conn
		for i := range streams {
			if streams[i], err = a.session.Accept(); err != nil {
				a.terminals.Wait()
				return int(a.last.Load()), nil
			}
		}
		a.going.Add(1)
		go func() {
			defer a.going.Add(-1)
			(&running{Agent: a, control: streams[0], data: streams[1], errors: streams[2]}).serve()
		}()
	}
}

// running is one task.
type running struct {
	*Agent
	control, data, errors net.Conn
	cmd                   *exec.Cmd
	terminal              *os.File
	login                 bool
	// ended is true once a task with a terminal has, and lateReads counts the reads since.
	ended     atomic.Bool
	lateReads int
}

func (r *running) serve() {
	defer r.control.Close()
	orders := json.NewDecoder(r.control)
	var request Request
	err := orders.Decode(&request)
	if err == nil {
		err = r.run(&request, orders)
	}
	var result end
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		result.Status = exit.ExitCode()
		if status, _ := exit.Sys().(syscall.WaitStatus); status.Signaled() {
			result.Status = signalBase + int(status.Signal())
		}
	} else if err != nil {
		result = end{Status: statusCannotRun, Problem: err.Error()}
	}
	r.last.Store(int64(result.Status))
	_, _ = r.data.Close(), r.errors.Close()
	_ = json.NewEncoder(r.control).Encode(result) // the caller may have gone
}

func (request *Request) command() *exec.Cmd {
	shell := cmp.Or(os.Getenv("SHELL"), "/bin/sh")
	if len(request.Program) > 0 {
		var args []string
		for _, word := range request.Program {
			args = append(args, string(word))
		}
		return exec.Command(args[0], args[1:]...)
	}
	// Whoever has a job may run programs in it, and so may as well have a shell.
	if name := path.Base(shell); name == "nologin" || name == "false" {
		shell = "/bin/sh"
	}
	if request.Command != "" {
		return exec.Command(shell, "-c", string(request.Command))
	}
	cmd := exec.Command(shell)
	cmd.Args[0] = "-" + path.Base(shell)
	return cmd
}

func (r *running) run(request *Request, orders *json.Decoder) error {
	r.cmd, r.login = request.command(), len(request.Program) == 0 && request.Command == ""
	r.cmd.Env = append(os.Environ(), request.Variables...)
	if request.Cookie != nil {
		display, err := openDisplay(r.session, request.Cookie)
		if err != nil {
			return err
		}
		defer display.close()
		r.cmd.Env = append(r.cmd.Env, display.variables...)
	}
	if request.Terminal != nil {
		return r.runOnTerminal(request.Terminal, orders)
	}
	// Not cmd.Stdin, for which Wait would wait until the caller's input ends.
	input, err := r.cmd.StdinPipe()
	if err != nil {
		return err
	}
	r.cmd.Stdout, r.cmd.Stderr, r.cmd.SysProcAttr = r.data, r.errors, &syscall.SysProcAttr{Setpgid: true}
	if err := r.cmd.Start(); err != nil {
		return err
	}
	go pass(input, r.data)
	go r.obey(orders)
	return r.cmd.Wait()
}

func (r *running) runOnTerminal(size *Size, orders *json.Decoder) error {
	blocking, err := pty.StartWithSize(r.cmd, &pty.Winsize{Rows: size.Rows, Cols: size.Columns})
	if err != nil {
		return err
	}
	// Only a file that does not block can be closed, and so hung up, under a read.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err := errors.Join(err, blocking.Close(), unix.SetNonblock(fd, true)); err != nil {
		return errors.Join(err, r.cmd.Process.Kill(), r.cmd.Wait())
	}
	r.terminal = os.NewFile(uintptr(fd), "terminal")
	r.attended.Store(r)
	r.terminals.Go(func() {
		r.obey(orders)
		_ = r.terminal.Close() // the hang-up is all that matters
	})
	go io.Copy(r.terminal, r.data) //nolint:errcheck // it ends with the terminal
	shown := make(chan struct{})
	go func() {
		defer close(shown)
		_, _ = io.Copy(r.data, lingering{r}) // a terminal ends with an error
	}()
	err = r.cmd.Wait()
	r.ended.Store(true)
	_ = r.terminal.SetReadDeadline(time.Now().Add(terminalLinger)) // it may have been hung up
	<-shown
	return err
}

// lingering reads a terminal for as long as it has more to show at once.
type lingering struct{ *running }

func (l lingering) Read(p []byte) (int, error) {
	if l.ended.Load() {
		// A terminal holds this much at most, and the rest is from the background.
		const mostReads = 64
		if l.lateReads++; l.lateReads > mostReads {
			return 0, io.EOF
		}
		_ = l.terminal.SetReadDeadline(time.Now().Add(terminalLinger)) // the read tells
	}
	return l.terminal.Read(p)
}

// obey returns when the caller has gone, or has heard of the end.
func (r *running) obey(orders *json.Decoder) {
	for {
		var next order
		if orders.Decode(&next) != nil {
			return
		}
		if next.Signal != 0 {
			_ = syscall.Kill(-r.cmd.Process.Pid, syscall.Signal(next.Signal)) // it may just have ended
		}
		if next.Resize != nil && r.terminal != nil {
			r.controlTerminal(func(fd int) {
				_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: next.Resize.Rows, Col: next.Resize.Columns}) // it may just have hung up
			})
		}
	}
}

// controlTerminal does nothing once the terminal has been hung up.
func (r *running) controlTerminal(control func(fd int)) {
	if raw, err := r.terminal.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { control(int(fd)) })
	}
}
