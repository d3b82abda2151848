package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Site is what a launch has set up. It goes into the journal, so that a later
// supervisor can clear it away.
type Site struct {
	User   User     `json:"user"`
	Dir    pbs.Text `json:"dir"`
	Stdout Output   `json:"stdout"`
	Stderr Output   `json:"stderr"`
	// Limits apply to guests too.
	Limits Limits `json:"limits,omitzero"`

	Script   pbs.Text `json:"script,omitzero"`
	NodeFile pbs.Text `json:"nodefile,omitzero"`
	TempDir  pbs.Text `json:"tmpdir,omitzero"`
	Sandbox  pbs.Text `json:"sandbox,omitzero"`
	// GPUs is CUDA_VISIBLE_DEVICES.
	GPUs    string   `json:"gpus,omitzero"`
	GPUFile pbs.Text `json:"gpufile,omitzero"`
	// Staged are the copies that stage-in made.
	Staged   []pbs.Text `json:"staged,omitzero"`
	StageOut []Transfer `json:"stageout,omitzero"`
	// Courier is set if any path is Away.
	Courier *Courier `json:"courier,omitzero"`
}

// plainName is a job id without brackets, which would break globbing.
func plainName(id string) string {
	return strings.ReplaceAll(strings.ReplaceAll(strings.ReplaceAll(id, "[", "-"), "]", ""), "/", "_")
}

func randomSuffix() string { return rand.Text()[:8] }

// createUnique never takes over a name that exists, be it another cluster's or a trap.
func createUnique(stem, suffix string, create func(path string) error) (string, error) {
	path := stem + suffix
	err := create(path)
	if errors.Is(err, fs.ErrExist) {
		path = stem + "." + randomSuffix() + suffix
		err = create(path)
	}
	if err != nil {
		return "", err
	}
	return path, nil
}

func makeJobFolder(parent pbs.Text, job, suffix string) (pbs.Text, error) {
	path, err := createUnique(under(string(parent), "pbs."+plainName(job)), suffix, func(path string) error { return os.Mkdir(path, 0o700) })
	return pbs.Text(path), err
}

// Tidy removes the daemon's own files, and TMPDIR if that is empty. It touches
// no file system of the user's choosing. It returns what is left for Clear,
// which for most jobs is nil.
func (l *Launcher) Tidy(site Site) *Site {
	if site.Script != "" {
		_ = syscall.Unlink(string(site.Script)) // a job may remove its own; a sweep gets the rest
	}
	if site.NodeFile != "" {
		l.spool.release(string(site.NodeFile))
	}
	if site.GPUFile != "" {
		l.spool.release(string(site.GPUFile))
	}
	site.Script, site.NodeFile, site.GPUFile = "", "", ""
	if site.TempDir != "" && syscall.Rmdir(string(site.TempDir)) == nil {
		site.TempDir = ""
	}
	if site.Courier == nil && site.TempDir == "" && site.Sandbox == "" && len(site.Staged)+len(site.StageOut) == 0 && !site.Stdout.Remove && !site.Stderr.Remove {
		return nil
	}
	return &site
}

// Clear stages files out and removes what Tidy left, with the user's rights.
// If stage-out fails, the job's directory stays as it is.
func (l *Launcher) Clear(ctx context.Context, site *Site, succeeded bool) (stageOutErr, err error) {
	err = l.threads.do(func(t *thread) error {
		if err := t.become(site.User); err != nil {
			if len(site.StageOut) > 0 || site.Courier != nil {
				stageOutErr = site.Keeping(err)
			}
			return err
		}
		doomed := []pbs.Text{site.TempDir}
		var spent []pbs.Text
		if spent, stageOutErr = l.stageOut(ctx, t, site, succeeded); stageOutErr == nil {
			doomed = append(append(doomed, spent...), site.Sandbox)
		}
		// A copy that failed to start may have left the thread with other rights.
		if err := errors.Join(t.restore(), t.become(site.User)); err != nil {
			return err
		}
		var errs []error
		for _, path := range doomed {
			errs = append(errs, removeTree(string(path)))
		}
		if succeeded {
			errs = append(errs, site.Stdout.discard(), site.Stderr.discard())
		}
		return errors.Join(errs...)
	})
	return stageOutErr, err
}

// removeTree follows no link, and copes with folders that were made read-only.
func removeTree(root string) error {
	if os.RemoveAll(root) == nil {
		return nil
	}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports what stays
		}
		return nil
	})
	return os.RemoveAll(root)
}
