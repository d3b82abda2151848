package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sitescript"
)

const (
	// RestartVariable names the checkpoint that a job starts from.
	RestartVariable = "PBS_RESTART_DIR"
	// lastLink leads to the last complete checkpoint. It is replaced in one step,
	// so a checkpoint that fails half-way costs nothing, and a restart does not
	// depend on what the server has heard.
	lastLink = "last"
)

// Checkpointing is how a job that asked for it is checkpointed. It goes into the journal.
type Checkpointing struct {
	Job  string `json:"job"`
	User User   `json:"user"`
	// Command is empty on a node that cannot take checkpoints.
	Command string       `json:"command,omitzero"`
	Restart string       `json:"restart,omitzero"`
	Env     []string     `json:"env"`
	Timeout pbs.Duration `json:"timeout"`
	// Every is 0 unless they are periodic.
	Every pbs.Duration `json:"every,omitzero"`
	ByCPU bool         `json:"by_cpu,omitzero"`
	// Folder holds the job's checkpoints, each in a folder of its own.
	Folder pbs.Text `json:"folder"`
	// Expected is true if the server knows of a checkpoint, and Required if the
	// job may not then start from the top.
	Expected bool `json:"expected,omitzero"`
	Required bool `json:"required,omitzero"`
}

func (n *Node) checkpointing(plan *Plan, job *pbs.Job) *Checkpointing {
	policy := job.Spec.CheckpointPolicy()
	// A qalter must not make a job that was stopped half-way start from the top.
	if !policy.Enabled && !job.Checkpointed {
		return nil
	}
	parent := cmp.Or(policy.Dir, n.Site.CheckpointDir, under(string(plan.Home), ".pbs-checkpoints"))
	c := &Checkpointing{
		Job: plan.Job, User: plan.User, Command: n.Site.CheckpointCommand, Restart: n.Site.RestartCommand,
		Env:     append(n.SiteEnvironment(), "PBS_JOBID="+plan.Job, "HOME="+string(plan.Home), "USER="+job.Spec.User()),
		Timeout: pbs.DurationOf(n.Site.CheckpointTimeout.Std()), ByCPU: policy.ByCPU,
		// The time tells apart the jobs of clusters that were given one name.
		Folder:   pbs.Text(under(parent, fmt.Sprintf("%s.%d.CK", plainName(plan.Job), job.Created.Unix()))),
		Expected: job.Checkpointed, Required: job.Checkpointed && job.Spec.NotRerunnable,
	}
	if policy.Periodic {
		c.Every = cmp.Or(policy.Interval, pbs.DurationOf(n.Site.CheckpointInterval.Std()))
	}
	return c
}

// Helper is the command that saves the state of the job with that top process in dir.
func (c *Checkpointing) Helper(site *Site, session int, dir pbs.Text) Helper {
	return Helper{
		Path: c.Command, Args: []string{c.Job, strconv.Itoa(session), string(dir)}, User: c.User, Joined: true,
		Env: append([]string{"TMPDIR=" + string(site.TempDir), "PBS_JOBDIR=" + string(site.Dir), "PBS_NODEFILE=" + string(site.NodeFile)}, c.Env...),
	}
}

// RestartFrom makes a plan start its job from the checkpoint in dir.
func (p *Plan) RestartFrom(dir pbs.Text) error {
	p.Environment = p.Environment.With(RestartVariable, string(dir))
	restart := p.Checkpointing.Restart
	if restart == "" {
		return nil
	}
	if wrapper := []pbs.Text{pbs.Text(restart), pbs.Text(p.Job), dir}; len(p.Program) > 0 {
		p.Program = slices.Concat(wrapper, p.Program)
	} else {
		p.Prelude.Wrapper = wrapper
	}
	return sitescript.Check(restart)
}

// inFolder does work with the user's rights. In a parent that all share, another
// user could have made the folder first, to plant a checkpoint or to read one.
func (l *Launcher) inFolder(c *Checkpointing, create bool, work func(folder string) error) error {
	user, folder := c.User, string(c.Folder)
	user.Umask = defaultUmask
	return l.threads.as(user, func() error {
		if create {
			if err := os.MkdirAll(folder, 0o700); err != nil {
				return err
			}
		}
		info, err := os.Lstat(folder)
		if err != nil {
			return err
		}
		if !info.IsDir() || info.Sys().(*syscall.Stat_t).Uid != user.UID {
			return fmt.Errorf("%s is not a folder of the job's user", folder)
		}
		return work(folder)
	})
}

// LastCheckpoint is empty if there is none.
func (l *Launcher) LastCheckpoint(c *Checkpointing) (dir pbs.Text, err error) {
	err = l.inFolder(c, false, func(folder string) error {
		name, err := os.Readlink(under(folder, lastLink))
		if err == nil {
			dir = pbs.Text(under(folder, name))
			_, err = os.Stat(string(dir))
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return dir, err
}

// NewCheckpoint makes an empty folder for one, and drops what failed ones have left.
func (l *Launcher) NewCheckpoint(c *Checkpointing) (dir pbs.Text, err error) {
	err = l.inFolder(c, true, func(folder string) error {
		pruneCheckpoints(folder)
		dir = pbs.Text(under(folder, randomSuffix()))
		return os.Mkdir(string(dir), 0o700)
	})
	return dir, err
}

// CommitCheckpoint makes dir the last checkpoint, and drops the one before.
func (l *Launcher) CommitCheckpoint(c *Checkpointing, dir pbs.Text) error {
	return l.inFolder(c, false, func(folder string) error {
		link := string(dir) + ".link"
		if err := cmp.Or(syncTree(string(dir)), os.Symlink(filepath.Base(string(dir)), link)); err != nil {
			return err
		}
		if err := cmp.Or(os.Rename(link, under(folder, lastLink)), syncFile(folder)); err != nil {
			return err
		}
		pruneCheckpoints(folder)
		return nil
	})
}

// DropCheckpoints removes all that a job has.
func (l *Launcher) DropCheckpoints(c *Checkpointing) error { return l.inFolder(c, false, removeTree) }

func pruneCheckpoints(folder string) {
	last, err := os.Readlink(under(folder, lastLink))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return
	}
	entries, _ := os.ReadDir(folder) // what stays goes with the folder
	for _, entry := range entries {
		if name := entry.Name(); name != lastLink && name != last {
			_ = removeTree(under(folder, name))
		}
	}
}

// syncTree makes a checkpoint outlast the loss of power that it is there for.
func syncTree(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		return syncFile(path)
	})
}

func syncFile(path string) error {
	fd, err := open(path, syscall.O_RDONLY|syscall.O_NONBLOCK)
	if err == nil {
		err = errors.Join(syscall.Fsync(fd), syscall.Close(fd))
	}
	// Some network file systems cannot sync a folder.
	if err != nil && !errors.Is(err, syscall.EINVAL) {
		return fmt.Errorf("cannot sync %s: %w", path, err)
	}
	return nil
}
