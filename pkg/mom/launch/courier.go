package launch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/files"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Courier is how a run reaches the files of the submit host that this node does not see.
type Courier struct {
	Job pbs.JobID `json:"job"`
	Run pbs.RunID `json:"run"`
	// Commands is the folder of the helper, and Conf the pbs.conf in the node's.
	Commands pbs.Text `json:"commands"`
	Conf     pbs.Text `json:"conf"`
	// Site is the home of another site's job.
	Site string `json:"site,omitzero"`
	// Void means that the job will start again, and this run has nothing to say.
	Void bool `json:"void,omitzero"`
}

// Away marks a path of the submit host's. Once a job is launched, only the
// paths that the node does not see have one.
type Away struct {
	Landmark pbs.Landmark `json:"landmark"`
	// Stream or Index says which of the job's files it is.
	Stream pbs.Stream `json:"stream,omitzero"`
	Index  int        `json:"index,omitzero"`
}

// Kept is a failure after which qfetch finds files on this node.
type Kept struct{ error }

// Keeping marks an error as Kept if the site has files for the submit host.
func (s *Site) Keeping(err error) error {
	if s.Courier != nil {
		return Kept{err}
	}
	return err
}

// hostAway is a failure that is neither the node's nor the job's.
type hostAway struct{ error }

// PathContext expands a job's paths as its node would, for a host with that home directory.
func PathContext(start *api.Start, home string) pbs.PathContext {
	start = asSubmitted(start)
	own := new(Node).jobVariables(start)
	return pbs.PathContext{Server: start.Server, Home: home, JobDir: home, Lookup: func(name string) (string, bool) {
		if at := slices.IndexFunc(own, func(v variable) bool { return v.name == name }); at >= 0 {
			return own[at].value, true
		}
		return lookUp(start.Environment, name)
	}}
}

// markAway notes which of a plan's paths are the submit host's.
func (n *Node) markAway(plan *Plan, job *pbs.Job) {
	spec := job.Spec
	away := func(mark *pbs.Landmark, stream pbs.Stream, index int) *Away {
		if mark == nil {
			return nil
		}
		plan.Courier = &Courier{Job: job.ID, Run: job.Run.ID, Commands: pbs.Text(n.Commands), Conf: pbs.Text(n.ConfFile)}
		if job.Guest != nil {
			plan.Courier.Site = job.Guest.Site
		}
		return &Away{Landmark: *mark, Stream: stream, Index: index}
	}
	first, second := spec.Destination(pbs.Stdout), spec.Destination(pbs.Stderr)
	plan.Stdout.Away = away(spec.OutputLandmark(first, string(plan.Stdout.Path)), first, 0)
	if plan.Stderr.Away = plan.Stdout.Away; plan.Stderr.Path != plan.Stdout.Path {
		plan.Stderr.Away = away(spec.OutputLandmark(second, string(plan.Stderr.Path)), second, 0)
	}
	for i := range plan.StageIn {
		plan.StageIn[i].Away = away(spec.LandmarkOf(spec.StageIn[i].Host, string(plan.StageIn[i].Storage)), "", i)
	}
	for i := range plan.StageOut {
		plan.StageOut[i].Away = away(spec.LandmarkOf(spec.StageOut[i].Host, string(plan.StageOut[i].Storage)), "", i)
	}
}

func (s *Site) spool() string {
	return files.SpoolOf(filepath.Dir(string(s.Courier.Conf)), s.User.UID)
}

func (s *Site) parcel() files.Parcel {
	return files.ParcelOf(files.SpoolFor(s.spool(), s.Courier.Site), s.Courier.Job, s.Courier.Run)
}

// findWay looks for the submitter's folders with the user's rights, and turns
// output that is out of sight to the spool.
func (a *attempt) findWay() error {
	if a.plan.Courier == nil {
		return nil
	}
	var seen pbs.Landmark
	look := func(away **Away) {
		switch {
		case *away == nil:
		case seen.Path != "" && (*away).Landmark == seen || files.InSight(&(*away).Landmark):
			seen, *away = (*away).Landmark, nil
		default:
			a.site.Courier = a.plan.Courier
		}
	}
	outputs := []*Output{&a.site.Stdout, &a.site.Stderr}
	for _, output := range outputs {
		look(&output.Away)
	}
	for _, transfers := range [][]Transfer{a.plan.StageIn, a.plan.StageOut} {
		for i := range transfers {
			look(&transfers[i].Away)
		}
	}
	if a.site.Courier == nil {
		return nil
	}
	if err := errors.Join(a.thread.restore(), makeSpool(a.site.spool(), a.plan.User), a.thread.become(a.plan.User)); err != nil {
		return ofNode("make a spool for output", err)
	}
	unix.Umask(defaultUmask)
	defer unix.Umask(a.plan.User.Umask)
	for _, output := range outputs {
		if output.Away != nil {
			spooled, err := a.site.parcel().PlaceOutput(output.Away.Stream, string(output.Path))
			if err != nil {
				return fmt.Errorf("cannot spool output: %w", err)
			}
			output.Path = pbs.Text(spooled)
		}
	}
	return nil
}

// makeSpool is the last that the daemon does there with its own rights.
func makeSpool(dir string, user User) error {
	for _, each := range []struct {
		path string
		mode os.FileMode
	}{{filepath.Dir(dir), 0o711}, {dir, 0o700}} {
		if err := os.Mkdir(each.path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := os.Chmod(each.path, each.mode); err != nil {
			return err
		}
	}
	if !user.Switch {
		return nil
	}
	return os.Lchown(dir, int(user.UID), int(user.GID))
}

// fetchAway stages in the files that the node does not see.
func (l *Launcher) fetchAway(ctx context.Context, t *thread, site *Site, transfers []Transfer) error {
	targets := map[int]pbs.Text{}
	for _, transfer := range transfers {
		if transfer.Away == nil {
			continue
		}
		to := landing(string(transfer.Storage), under(string(site.Dir), string(transfer.Exec)))
		if _, err := os.Lstat(to); err != nil {
			site.Staged = append(site.Staged, pbs.Text(to))
		}
		targets[transfer.Away.Index] = pbs.Text(to)
	}
	if len(targets) == 0 {
		return nil
	}
	switch report := l.travel(ctx, t, site, files.Trip{StageIn: targets}); {
	case report.Away:
		site.Courier.Void = true
		return verdict{hostAway{errors.New(report.Problem)}, pbs.ExitRetry}
	case report.Local:
		return noLanding{fmt.Errorf("%s; correct -W stagein", report.Problem)}
	case report.Problem != "":
		return fmt.Errorf("%s; correct -W stagein", report.Problem)
	}
	return nil
}

// deliver sends the output, and the staged files that the node cannot store
// itself. It returns the ones of those that can go.
func (l *Launcher) deliver(ctx context.Context, t *thread, site *Site, succeeded bool) (spent []pbs.Text, err error) {
	if site.Courier == nil {
		return nil, nil
	}
	parcel := site.parcel()
	if site.Courier.Void {
		return nil, removeTree(string(parcel))
	}
	for _, output := range []Output{site.Stdout, site.Stderr} {
		if succeeded && output.Away != nil {
			_ = output.discard() // if it stays, it is delivered
		}
	}
	unix.Umask(defaultUmask)
	for _, transfer := range site.StageOut {
		if transfer.Away != nil {
			err = cmp.Or(err, parcel.AddStaged(transfer.Away.Index, matches(string(site.Dir), string(transfer.Exec))))
		}
	}
	unix.Umask(site.User.Umask)
	if err == nil && !parcel.Empty() {
		report := l.travelHome(ctx, t, site, files.Trip{Parcel: parcel})
		if spent = report.Spent; report.Problem != "" {
			err = errors.New(report.Problem)
		}
	}
	if parcel.Settle() {
		return nil, Kept{cmp.Or(err, errors.New("not all files could be delivered"))}
	}
	return spent, err
}

// storedAt lists where a stage-out's results may lie if the node sees the
// storage after all, as it does when the machine has restarted since qsub.
func storedAt(site *Site, transfer Transfer) (paths []string) {
	for _, from := range matches(string(site.Dir), string(transfer.Exec)) {
		paths = append(paths, under(string(transfer.Storage), path.Base(from)))
	}
	return paths
}

// travel runs the helper as the user, so that no content passes through the daemon.
func (l *Launcher) travel(ctx context.Context, t *thread, site *Site, trip files.Trip) (report files.Report) {
	const largestReport = 64 << 20
	trip.Run = site.Courier.Run
	order, err := json.Marshal(files.Order{Conf: string(site.Courier.Conf), Trip: &trip})
	var said []byte
	if err == nil {
		said, err = l.runHelper(ctx, t, site.User, filepath.Join(string(site.Courier.Commands), files.HelperName), order, largestReport)
	}
	if err == nil {
		err = json.Unmarshal(said, &report)
	}
	if err != nil {
		return files.Report{Problem: fmt.Sprintf("the node's %s failed: %v", files.HelperName, err)}
	}
	return report
}

func (l *Launcher) runHelper(ctx context.Context, t *thread, user User, program string, input []byte, most int64) ([]byte, error) {
	var fds []int
	var streams [3]*os.File
	for i := range streams {
		fd, err := unix.MemfdCreate(files.HelperName, unix.MFD_CLOEXEC)
		if err != nil {
			return nil, err
		}
		fds, streams[i] = append(fds, fd), os.NewFile(uintptr(fd), files.HelperName)
		defer streams[i].Close()
	}
	if _, err := streams[0].WriteAt(input, 0); err != nil || ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err())
	}
	if status, err := l.runAsUser(ctx, t, user, command{Path: program, Args: []string{program}}, fds...); err != nil {
		return nil, err
	} else if status != 0 {
		said, _ := io.ReadAll(io.NewSectionReader(streams[2], 0, 200)) // the failure stands without its words
		return nil, fmt.Errorf("status %d %q", status, said)
	}
	return io.ReadAll(io.NewSectionReader(streams[1], 0, most))
}
