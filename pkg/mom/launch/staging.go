package launch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Transfer is one file or folder to stage. Exec may be relative to the job's directory.
type Transfer struct {
	Exec    pbs.Text `json:"exec"`
	Storage pbs.Text `json:"storage"`
	Away    *Away    `json:"away,omitzero"`
}

func (n *Node) transfers(job *pbs.Job, stagings []pbs.Staging, context pbs.PathContext) ([]Transfer, *Failure) {
	var transfers []Transfer
	for _, s := range stagings {
		if job.Spec.LandmarkOf(s.Host, "/") == nil && !pbs.NamesCluster(s.Host, n.Name, n.Host) && !pbs.NamesCluster(s.Host, context.Server, job.Spec.Host) {
			return nil, Failf(pbs.ExitNotStarted, "cannot stage %q with host %s: only this node and the submit host %s are supported; copy it in the script instead", s.Storage, s.Host, job.Spec.Host)
		}
		transfers = append(transfers, Transfer{
			Exec:    pbs.Text(job.ExpandPath(string(s.Exec), context)),
			Storage: pbs.Text(job.StoragePath(s, context)),
		})
	}
	return transfers, nil
}

func (l *Launcher) stageIn(ctx context.Context, t *thread, site *Site, transfers []Transfer) error {
	if err := l.fetchAway(ctx, t, site, transfers); err != nil {
		return err
	}
	for _, transfer := range transfers {
		from := string(transfer.Storage)
		to := landing(from, under(string(site.Dir), string(transfer.Exec)))
		if transfer.Away != nil || sameFile(from, to) {
			continue
		}
		// What the user had there before is not ours to remove.
		if _, err := os.Lstat(to); err != nil {
			site.Staged = append(site.Staged, pbs.Text(to))
		}
		if err := l.copy(ctx, t, site.User, from, to); err != nil {
			err = fmt.Errorf("cannot stage in %q: %w; correct -W stagein", from, err)
			if _, missing := os.Stat(from); missing == nil {
				return noLanding{err}
			}
			return err
		}
	}
	return nil
}

// stageOut tries every file, and returns the staged ones that can go. Where
// the job's side and the storage are one file system, those exclude whatever
// holds the stored results or the job's directory.
func (l *Launcher) stageOut(ctx context.Context, t *thread, site *Site, succeeded bool) (spent []pbs.Text, firstErr error) {
	spent, precious := slices.Clone(site.Staged), []string{string(site.Dir)}
	for _, transfer := range site.StageOut {
		precious = append(precious, string(transfer.Storage))
		if transfer.Away != nil {
			precious = append(precious, storedAt(site, transfer)...)
			continue
		}
		sources := matches(string(site.Dir), string(transfer.Exec))
		for _, from := range sources {
			to := landing(from, string(transfer.Storage))
			var err error
			switch {
			case sameFile(from, to):
				precious = append(precious, to)
				continue
			case len(sources) > 1 && to == string(transfer.Storage):
				err = fmt.Errorf("several files match, but %q is not a folder", to)
			default:
				err = l.copy(ctx, t, site.User, from, to)
			}
			if err != nil && firstErr == nil {
				firstErr = fmt.Errorf("cannot stage out %q: %w; the job's files are kept in %q", from, err, site.Dir)
			}
			spent = append(spent, pbs.Text(from))
		}
	}
	delivered, err := l.deliver(ctx, t, site, succeeded)
	spent, firstErr = append(spent, delivered...), cmp.Or(err, firstErr)
	return slices.DeleteFunc(spent, func(name pbs.Text) bool {
		return slices.ContainsFunc(precious, func(kept string) bool { return encloses(string(name), kept) })
	}), firstErr
}

// matches expands wildcards as a shell does: hidden files need a leading dot,
// and a pattern that matches nothing stands for itself.
func matches(dir, pattern string) []string {
	literal := under(dir, pattern)
	escaped := strings.NewReplacer(`\`, `\\`, "[", `\[`, "*", `\*`, "?", `\?`).Replace(dir)
	found, _ := filepath.Glob(under(escaped, pattern)) // a malformed pattern matches nothing
	var visible []string
	for _, name := range found {
		if !strings.HasPrefix(path.Base(name), ".") || strings.HasPrefix(path.Base(pattern), ".") {
			visible = append(visible, name)
		}
	}
	if len(visible) == 0 {
		return []string{literal}
	}
	return visible
}

// landing is where cp would put from.
func landing(from, to string) string {
	if hasType(to, os.ModeDir) && !sameFile(from, to) {
		return under(to, path.Base(from))
	}
	return to
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func encloses(folder, dir string) bool {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	for ; !sameFile(folder, dir); dir = path.Dir(dir) {
		if dir == path.Dir(dir) {
			return false
		}
	}
	return true
}

// copy runs cp as the user. Unlike a copy made by this thread, it can be
// killed, and it cannot read the daemon's /proc/self.
func (l *Launcher) copy(ctx context.Context, t *thread, user User, from, to string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("cp", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	messages := os.NewFile(uintptr(fd), "cp")
	defer messages.Close()
	status, err := l.runAsUser(ctx, t, user, command{Path: "/bin/cp", Args: []string{"cp", "-RHTp", "--", from, to}}, fd, fd, fd)
	if err != nil || status == 0 {
		return err
	}
	said, _ := io.ReadAll(io.NewSectionReader(messages, 0, 500)) // the failure stands without its words
	line, _, _ := bytes.Cut(said, []byte("\n"))
	return fmt.Errorf("%s (status %d)", line, status)
}

// runAsUser runs a command until it or ctx ends, and leaves nothing of it
// behind. The thread has the user's rights afterwards.
func (l *Launcher) runAsUser(ctx context.Context, t *thread, user User, c command, fds ...int) (status int, err error) {
	origin := proc.Origin{Marker: rand.Text(), UID: user.UID}
	c.Env = []string{proc.MarkerVariable + "=" + origin.Marker}
	family, err := l.spawn(t, user, origin, c, fds...)
	if err != nil {
		return 0, errors.Join(err, t.become(user))
	}
	select {
	case <-family.Exited():
	case <-ctx.Done():
	}
	family.Close()
	if err := errors.Join(t.become(user), ctx.Err()); err != nil {
		return 0, err
	}
	return ExitStatus(*family.Status()), nil
}
