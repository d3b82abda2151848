package launch

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sitescript"
)

// Helper is a site's program that runs on behalf of a job, and is no part of it.
//
// It prints to files of the daemon's. So root never holds a file that a user
// chose, a hung output file cannot stall it, and it outlasts the supervisor.
type Helper struct {
	// Name is used by no other helper at the time.
	Name      string
	Path      string
	Args, Env []string
	User      User
	// Joined sends standard error to standard output.
	Joined bool
}

// Printed is what goes to a job's two output files.
type Printed struct{ Stdout, Stderr []byte }

// Note adds a line of our own.
func (p *Printed) Note(message string) {
	p.Stderr = append(p.Stderr, messagePrefix+message+"\n"...)
}

// DaemonUser has the daemon's own rights.
func DaemonUser() User {
	return User{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Umask: 0o022}
}

func (l *Launcher) helperFile(name string, stream pbs.Stream) string {
	return filepath.Join(filepath.Dir(l.spool.dir), "helpers", name+"."+string(stream))
}

// StartHelper starts it in /, with the origin's marker.
func (l *Launcher) StartHelper(h Helper, origin proc.Origin) (family *proc.Family, err error) {
	if err := sitescript.Check(h.Path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(l.helperFile(h.Name, pbs.Stdout)), 0o700); err != nil {
		return nil, err
	}
	var fds []int
	for i, path := range []string{os.DevNull, l.helperFile(h.Name, pbs.Stdout), l.helperFile(h.Name, pbs.Stderr)} {
		flags := os.O_WRONLY | os.O_APPEND | os.O_CREATE | os.O_TRUNC
		if i == 0 {
			flags = os.O_RDONLY
		}
		file, err := os.OpenFile(path, flags, 0o600)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if i > 0 && h.User.Switch {
			_ = file.Chown(int(h.User.UID), int(h.User.GID)) // only so that it can open /dev/stderr
		}
		fds = append(fds, int(file.Fd()))
	}
	if h.Joined {
		fds[2] = fds[1]
	}
	c := command{Path: h.Path, Args: append([]string{h.Path}, h.Args...), Env: append([]string{proc.MarkerVariable + "=" + origin.Marker}, h.Env...)}
	err = l.threads.do(func(t *thread) (err error) {
		unix.Umask(h.User.Umask)
		family, err = l.spawn(t, h.User, origin, c, fds...)
		return err
	})
	return family, err
}

// Collect returns the end of what a helper has printed, and removes its files.
func (l *Launcher) Collect(name string) Printed {
	take := func(stream pbs.Stream) []byte {
		file, err := os.Open(l.helperFile(name, stream))
		if err != nil {
			return nil
		}
		defer file.Close()
		_ = os.Remove(file.Name())                           // the next helper of that name truncates it
		_, _ = file.Seek(-sitescript.MostOutput, io.SeekEnd) // fails in a shorter file, which is read whole
		printed, _ := io.ReadAll(io.LimitReader(file, sitescript.MostOutput))
		if len(printed) > 0 && printed[len(printed)-1] != '\n' {
			printed = append(printed, '\n')
		}
		return printed
	}
	return Printed{Stdout: take(pbs.Stdout), Stderr: take(pbs.Stderr)}
}

// Print adds to the output of a job that has started.
func (l *Launcher) Print(site *Site, printed Printed) error {
	say := func(stream pbs.Stream, text []byte) error {
		if len(text) == 0 {
			return nil
		}
		return l.Say(site, stream, strings.TrimSuffix(string(text), "\n"))
	}
	return errors.Join(say(pbs.Stdout, printed.Stdout), say(pbs.Stderr, printed.Stderr))
}

// Prelude is what has happened on the node before a launch.
type Prelude struct {
	Printed
	// Failure ends the launch as soon as the job's files can tell of it.
	Failure *Failure
	// Wrapper runs in place of the script, with the script's command line added to its own.
	Wrapper []pbs.Text
}

func (a *attempt) playPrelude() error {
	prelude := &a.plan.Prelude
	if len(prelude.Stdout) > 0 {
		_, _ = unix.Write(a.stdout, prelude.Stdout) // the job meets a full disk soon enough
	}
	if len(prelude.Stderr) > 0 {
		_, _ = unix.Write(a.stderr, prelude.Stderr)
	}
	if prelude.Failure != nil {
		return verdict{errors.New(cmp.Or(prelude.Failure.Reason, "the job was stopped before it started")), prelude.Failure.Status}
	}
	return nil
}

// scriptInput is shellInput for the plan's script, which was copied to that path.
func (p *Plan) scriptInput(script string) string {
	words := append(append(append([]pbs.Text{}, p.Prelude.Wrapper...), pbs.Text(script)), p.Arguments...)
	return shellInput(string(p.Shell), string(p.Commands), string(words[0]), words[1:])
}

// SiteEnvironment is all that a site's program gets from the node.
func (n *Node) SiteEnvironment() []string {
	return []string{"PATH=" + withFolder(sitescript.SearchPath, n.Commands), "PBS_CONF_FILE=" + n.ConfFile, "PBS_NODENAME=" + n.Name}
}

// Scripts is what a job's prologue and epilogue need. It goes into the journal.
type Scripts struct {
	Prologue string       `json:"prologue,omitzero"`
	Epilogue string       `json:"epilogue,omitzero"`
	Timeout  pbs.Duration `json:"timeout"`
	Env      []string     `json:"env"`
	// Identity is the job's id, user, group and name.
	Identity  []string `json:"identity"`
	Requested string   `json:"requested"`
	CPUs      int64    `json:"ncpus"`
	Queue     string   `json:"queue"`
	Account   string   `json:"account,omitzero"`
	// Sister and Joined are filled in from the finished Plan.
	Sister bool `json:"sister,omitzero"`
	Joined bool `json:"joined,omitzero"`
}

func (n *Node) scripts(id string, job *pbs.Job) *Scripts {
	if n.Site.Prologue == "" && n.Site.Epilogue == "" {
		return nil
	}
	spec := job.Spec
	return &Scripts{
		Prologue: n.Site.Prologue, Epilogue: n.Site.Epilogue, Timeout: pbs.DurationOf(n.Site.ScriptTimeout.Std()),
		Env:      append(n.SiteEnvironment(), "PBS_JOBID="+id),
		Identity: []string{id, spec.User(), spec.Group(), spec.Name}, Queue: job.Queue, Account: spec.Account,
		Requested: joinResources(spec.Request.List), CPUs: spec.Request.List.N(pbs.ResCPUs),
	}
}

func joinResources(resources pbs.Resources) string {
	var pairs []string
	for _, resource := range resources {
		pairs = append(pairs, resource.Name+"="+resource.Text)
	}
	return strings.Join(pairs, ",")
}

func (s *Scripts) helper(path string, args ...string) Helper {
	role := "PBS_NODE_ROLE=first"
	if s.Sister {
		role = "PBS_NODE_ROLE=sister"
	}
	return Helper{Path: path, Args: append(append([]string{}, s.Identity...), args...), Env: append([]string{role}, s.Env...), User: DaemonUser(), Joined: s.Joined}
}

// Before is the prologue, with Torque's arguments, of which PBS has the first three.
func (s *Scripts) Before() Helper { return s.helper(s.Prologue, s.Requested, s.Queue, s.Account) }

// After is the epilogue.
func (s *Scripts) After(result pbs.Result) Helper {
	used := result.Usage.Resources(&pbs.Request{List: pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(s.CPUs))})
	return s.helper(s.Epilogue, strconv.Itoa(result.Usage.Session), s.Requested, joinResources(used), s.Queue, cmp.Or(s.Account, "null"), strconv.Itoa(result.Status))
}
