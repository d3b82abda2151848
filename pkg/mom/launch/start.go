package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// messagePrefix starts our lines in a job's standard error.
	messagePrefix     = "=>> PBS: "
	exitCannotExecute = 254
)

// Gate is asked last thing before the fork. An error cancels the launch.
type Gate func(Site, proc.Origin) error

// Launched is the outcome of Start. It has a Family or a Failure, and a Site
// to clear away in both cases.
type Launched struct {
	Site    Site
	Family  *proc.Family
	Failure *Failure
}

// attempt is one launch, on its thread.
type attempt struct {
	*Launcher
	thread *thread
	plan   *Plan
	site   Site
	// The descriptors are -1 until they are open.
	stdin, stdout, stderr int
	// unstaged is true if stage-in has failed for want of its source.
	unstaged bool
}

// verdict is an error that fixes the job's status.
type verdict struct {
	error
	status int
}

// Start sets up a job's files and starts its top process, marked with marker.
func (l *Launcher) Start(ctx context.Context, plan *Plan, marker string, gate Gate) Launched {
	a := &attempt{Launcher: l, plan: plan, stdin: -1, stdout: -1, stderr: -1}
	a.site = Site{User: plan.User, Dir: plan.Dir, Stdout: plan.Stdout, Stderr: plan.Stderr, Limits: plan.Limits}
	var family *proc.Family
	err := l.threads.do(func(t *thread) (err error) {
		a.thread = t
		defer a.closeFiles()
		if family, err = a.start(ctx, marker, gate); err != nil && ctx.Err() == nil {
			a.tell(err.Error())
		}
		return err
	})
	if err == nil {
		return Launched{Site: a.site, Family: family}
	}
	a.site.StageOut = nil
	failure := &Failure{Status: pbs.ExitNotStarted, Reason: err.Error()}
	if fixed, ok := errors.AsType[verdict](err); ok {
		failure.Status = fixed.status
		_, failure.HostAway = errors.AsType[hostAway](fixed.error)
	}
	a.sendBack(failure)
	return Launched{Site: a.site, Failure: failure}
}

// ofNode marks an error that is not the job's doing. The job may start again
// if another node would do better. Such failures take a node offline, so the
// error must come from no path or program that a user has chosen.
func ofNode(doing string, err error) error {
	err = fmt.Errorf("the node cannot %s: %w", doing, err)
	if errno, _ := errors.AsType[syscall.Errno](err); exhausted(err) || slices.Contains([]syscall.Errno{syscall.ENOSPC, syscall.EIO, syscall.EROFS, syscall.ENOENT}, errno) {
		return verdict{err, pbs.ExitRetry}
	}
	return err
}

func exhausted(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EAGAIN || errno == syscall.ENOMEM || errno == syscall.EMFILE || errno == syscall.ENFILE
}

// nodeExhausted checks an error that a user could have brought about, by a
// limit on their processes or a file system of their own. It is the node's if
// the daemon cannot fork either, which takes descriptors, memory and a pid.
func (a *attempt) nodeExhausted(err error) bool {
	if !exhausted(err) || a.thread.restore() != nil {
		return false
	}
	// The empty name fails after the fork, and touches no file system.
	_, err = syscall.ForkExec("", nil, nil)
	return exhausted(err)
}

func (a *attempt) start(ctx context.Context, marker string, gate Gate) (*proc.Family, error) {
	origin := proc.Origin{Marker: marker, UID: a.plan.User.UID}
	var err error
	if origin.Stdin, err = a.prepareSpool(); err != nil {
		return nil, err
	}
	if err := a.thread.become(a.plan.User); err != nil {
		return nil, verdict{err, pbs.ExitBadUser}
	}
	if err := a.checkSight(); err != nil {
		return nil, err
	}
	if err := a.findWay(); err != nil {
		return nil, err
	}
	if err := a.openOutput(ctx); a.nodeExhausted(err) {
		return nil, ofNode("open files", err)
	} else if err != nil {
		return nil, err
	}
	if err := a.playPrelude(); err != nil {
		return nil, err
	}
	if err := a.prepareFolders(); err != nil {
		return nil, err
	}
	if err := a.stageIn(ctx, a.thread, &a.site, a.plan.StageIn); err != nil {
		_, ours := errors.AsType[noLanding](err)
		a.unstaged = !ours
		return nil, err
	}
	c, err := a.command(marker)
	if err != nil {
		return nil, err
	}
	return a.execute(c, origin, gate)
}

func (a *attempt) execute(c command, origin proc.Origin, gate Gate) (*proc.Family, error) {
	// The gate writes the daemon's files.
	if err := a.thread.restore(); err != nil {
		return nil, ofNode("regain its rights", err)
	}
	program, fds := c.Path, []int{a.stdin, a.stdout, a.stderr}
	if a.plan.Limits != (Limits{}) {
		helper, order, err := a.plan.Limits.wrap(limitedCommand{Command: c}, c.Env[0])
		if err != nil {
			return nil, ofNode("set limits", err)
		}
		defer order.Close()
		c, fds = helper, append(fds, int(order.Fd()))
	}
	a.site.StageOut, origin.After = a.plan.StageOut, proc.Uptime()
	if err := gate(a.site, origin); err != nil {
		return nil, ofNode("note the start", err)
	}
	family, err := a.spawnConfined(origin, c, fds)
	switch {
	case errors.As(err, new(verdict)):
		return nil, err
	case a.nodeExhausted(err):
		return nil, ofNode("start a process", err)
	case errors.Is(err, syscall.EAGAIN):
		return nil, fmt.Errorf("cannot start a process: %w; the user may have more on this node than ulimit -u allows", err)
	case err != nil:
		return nil, a.cannotRun(program, err)
	}
	return family, nil
}

// prepareSpool makes what is the daemon's to make, and returns the inode of stdin.
func (a *attempt) prepareSpool() (uint64, error) {
	nodeFile, err := a.spool.addNodeFile(a.plan.Shared, a.plan.NodeFile)
	if a.site.NodeFile = pbs.Text(nodeFile); err != nil {
		return 0, ofNode("write the node file", err)
	}
	if err := a.prepareGPUs(); err != nil {
		return 0, ofNode("write the GPU file", err)
	}
	var input string
	if len(a.plan.Program) == 0 {
		script, err := a.spool.addScript(a.plan)
		if err != nil {
			return 0, ofNode("copy the script", err)
		}
		a.site.Script = pbs.Text(script)
		input = a.plan.scriptInput(script)
	}
	inode, err := a.fillStdin(input)
	if err != nil {
		return 0, ofNode(fmt.Sprintf("pass %d bytes of input to the job", len(input)), err)
	}
	return inode, nil
}

// fillStdin puts all the input in a pipe before the job starts, so the job
// does not depend on the supervisor living on.
func (a *attempt) fillStdin(input string) (uint64, error) {
	const smallestPipe = 4096
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	a.stdin = ends[0]
	defer unix.Close(ends[1])
	var err error
	if len(input) > smallestPipe {
		_, err = unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, len(input))
	}
	if err == nil && input != "" {
		_, err = unix.Write(ends[1], []byte(input))
	}
	if user := a.plan.User; err == nil && user.Switch {
		err = unix.Fchown(a.stdin, int(user.UID), int(user.GID)) // so that the job can open /dev/stdin
	}
	var stat unix.Stat_t
	err = cmp.Or(err, unix.Fstat(a.stdin, &stat))
	return stat.Ino, err
}

// openOutput opens standard error even if standard output fails, to say so there.
func (a *attempt) openOutput(ctx context.Context) error {
	var outErr, errErr error
	a.stdout, outErr = a.site.Stdout.create(ctx, a.plan.Job+".OU", a.plan.Append)
	if a.site.Stdout.Path == a.site.Stderr.Path {
		a.stderr = a.stdout
		return outErr
	}
	a.stderr, errErr = a.site.Stderr.create(ctx, a.plan.Job+".ER", a.plan.Append)
	return cmp.Or(outErr, errErr)
}

// prepareFolders ends in the job's directory. The child must not be the one to
// enter it: until it has called exec, Go cannot stop this thread to collect
// garbage, and a hung mount would freeze the supervisor.
func (a *attempt) prepareFolders() (err error) {
	plan, site := a.plan, &a.site
	unix.Umask(defaultUmask)
	defer unix.Umask(plan.User.Umask)
	// Clusters that share a machine share job ids. With a name that is never
	// used again, clearing up twice after a crash cannot hit another job.
	if site.TempDir, err = makeJobFolder(plan.Scratch, plan.Job, "."+cmp.Or(plan.Shared, randomSuffix())); err != nil {
		return ofNode("make TMPDIR (see tmpdir in pbsmom.toml)", err)
	}
	if plan.Sandbox {
		if site.Sandbox, err = makeJobFolder(plan.Home, plan.Job, ".x8z"); err != nil {
			return fmt.Errorf("cannot make the sandbox: %w; it needs a home directory that the user can write", err)
		}
		site.Dir = site.Sandbox
	}
	if err = enter(string(site.Dir)); err != nil && plan.Sister {
		site.Dir = plan.Home
		err = enter(string(site.Dir))
	}
	switch {
	case err == nil:
		return nil
	case site.Dir != plan.Home:
		return fmt.Errorf("cannot start in %q: %w; create it, or name another folder with -d", site.Dir, err)
	default:
		a.tell(fmt.Sprintf("cannot enter the home directory %q: %v; starting in /", site.Dir, err))
		site.Dir = "/"
		return enter("/")
	}
}

func (a *attempt) command(marker string) (command, error) {
	c := command{Env: append(make([]string, 0, 48),
		proc.MarkerVariable+"="+marker, "PBS_JOBDIR="+string(a.site.Dir), "PWD="+string(a.site.Dir),
		"TMPDIR="+string(a.site.TempDir), "PBS_NODEFILE="+string(a.site.NodeFile), openMPIHosts+"="+string(a.site.NodeFile))}
	c.Env = append(c.Env, a.site.gpuVariables()...)
	for entry := range strings.SplitSeq(strings.TrimSuffix(string(a.plan.Environment), "\x00"), "\x00") {
		c.Env = append(c.Env, entry)
	}
	name := string(a.plan.Shell)
	if len(a.plan.Program) == 0 {
		c.Args = []string{"-" + path.Base(name)}
	} else {
		name = string(a.plan.Program[0])
	}
	for _, argument := range a.plan.Program {
		c.Args = append(c.Args, string(argument))
	}
	var err error
	if c.Path, err = findProgram(name, a.plan.Environment); err != nil {
		return command{}, a.cannotRun(name, err)
	}
	return c, nil
}

// findProgram also meets a hung mount before the child would; see prepareFolders.
func findProgram(name string, environment pbs.Environment) (string, error) {
	if strings.Contains(name, "/") {
		return name, checkExecutable(name)
	}
	for _, variable := range []string{"PATH", "PBS_O_PATH"} {
		searched, _ := lookUp(environment, variable)
		for folder := range strings.SplitSeq(searched, ":") {
			if candidate := folder + "/" + name; folder != "" && checkExecutable(candidate) == nil {
				return candidate, nil
			}
		}
	}
	return "", errors.New("it is on neither the job's PATH nor PBS_O_PATH")
}

func checkExecutable(name string) error {
	var stat unix.Stat_t
	if err := unix.Stat(name, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Mode&0o111 == 0 {
		return os.ErrPermission
	}
	return nil
}

func (a *attempt) cannotRun(name string, err error) error {
	if len(a.plan.Program) == 0 {
		return fmt.Errorf("cannot run the shell %q: %w; name another with -S", name, err)
	}
	return verdict{fmt.Errorf("cannot run %q: %w; give the full path of a binary or of a script with a #! line", name, err), exitCannotExecute}
}

func (a *attempt) tell(message string) {
	if a.stderr >= 0 {
		_, _ = unix.Write(a.stderr, []byte(messagePrefix+message+"\n")) // there is nowhere else to say it
	}
}

func (a *attempt) closeFiles() {
	if a.stderr == a.stdout {
		a.stderr = -1
	}
	for _, fd := range [...]int{a.stdin, a.stdout, a.stderr} {
		if fd >= 0 {
			_ = unix.Close(fd) // the job has its own
		}
	}
}
