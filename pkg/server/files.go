package server

import (
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// jobFiles works out a job's paths from its record alone.
type jobFiles struct {
	*pbs.Job
	context pbs.PathContext
}

// filesOf needs a job that has a Run.
func filesOf(view store.View, job *pbs.Job) jobFiles {
	start := &api.Start{Server: view.Config().Name, Job: job, Environment: view.Content(job.Spec.Environment)}
	job, _ = job.AsSubmitted("")
	return jobFiles{job, launch.PathContext(start, api.HomeMark)}
}

func (f jobFiles) errand() *api.Errand {
	spec := f.Spec
	errand := &api.Errand{User: spec.User(), Group: spec.Group(), Root: spec.Root, Umask: spec.Umask, Job: f.ID, Server: f.context.Server}
	if f.Guest != nil {
		errand.Site = f.Guest.Site
	}
	return errand
}

func (f jobFiles) peek(stream pbs.Stream, follow bool) *api.Peek {
	stream, name := f.output(stream)
	peek := &api.Peek{Run: f.Run.ID, Stream: stream, Path: pbs.Text(name), Follow: follow}
	// Which landmark lies on the way to a path in the home directory, only a host can tell.
	if f.Spec.OutputLandmark(stream, name) != nil {
		peek.Landmarks = f.Spec.Landmarks
	}
	return peek
}

// output says which stream's file receives that one, and where it is.
func (f jobFiles) output(stream pbs.Stream) (pbs.Stream, string) {
	stream = f.Spec.Destination(stream)
	name := f.OutputPath(stream, f.context)
	if first := f.Spec.Destination(pbs.Stdout); name == f.OutputPath(first, f.context) {
		stream = first
	}
	return stream, name
}

func (f jobFiles) exchange() *api.Exchange {
	spec := f.Spec
	exchange := &api.Exchange{Append: f.RunCount > 1, Outputs: map[pbs.Stream]pbs.Text{}, StageIn: map[int]pbs.Text{}, StageOut: map[int]pbs.Staging{}}
	for _, stream := range []pbs.Stream{pbs.Stdout, pbs.Stderr} {
		if stream, name := f.output(stream); !spec.Interactive && spec.OutputLandmark(stream, name) != nil {
			exchange.Outputs[stream] = pbs.Text(name)
		}
	}
	for index, file := range spec.StageIn {
		if storage := f.StoragePath(file, f.context); spec.LandmarkOf(file.Host, storage) != nil {
			exchange.StageIn[index] = pbs.Text(storage)
		}
	}
	for index, file := range spec.StageOut {
		if storage := f.StoragePath(file, f.context); spec.LandmarkOf(file.Host, storage) != nil {
			exchange.StageOut[index] = pbs.Staging{Exec: pbs.Text(f.ExpandPath(string(file.Exec), f.context)), Storage: pbs.Text(storage)}
		}
	}
	return exchange
}

// serveExchange believes a node only about the runs that it has at present.
func (l *leader) serveExchange(w http.ResponseWriter, r *http.Request, host *pbs.Member, user string) error {
	request, err := decodeBody[api.ExchangeRequest](w, r, keptNoteBytes)
	if err != nil {
		return err
	}
	if err := l.confirm(r.Context()); err != nil {
		return err
	}
	var files jobFiles
	l.store.Read(func(view store.View) {
		if job := view.JobOf(request.Run); job != nil && host.Role == pbs.ComputeHost && job.Run.Node() == host.Name && job.Spec.User() == user {
			files = filesOf(view, job)
		}
	})
	if files.Job == nil {
		return pbs.ErrUnauthorized.Because("user %s has no run %d on %s", user, request.Run, host.Name)
	} else if files.Guest != nil {
		return l.exchangeForGuest(w, r, files.Job, request.Ended)
	}
	errand := files.errand()
	errand.Exchange = files.exchange()
	return l.appoint(w, r, files.Spec.Via, errand, true)
}

func (l *leader) peek(c *call, request *api.PeekRequest) (err error) {
	if request.Stream != pbs.Stdout && request.Stream != pbs.Stderr {
		return pbs.ErrInvalidRequest.Because("there is no stream %.20q: choose o or e", request.Stream)
	}
	var files jobFiles
	l.store.Read(func(view store.View) {
		var job *pbs.Job
		if job, err = peekable(view, c.caller, request.Job); err == nil {
			files = filesOf(view, job)
		}
	})
	if err != nil {
		return err
	}
	if files.Away() && files.End == nil {
		return l.askHost(c, files.Run.Loan.Site, api.GuestErrand{Run: files.Run.ID, Stream: request.Stream, Follow: request.Follow})
	}
	peek := files.peek(request.Stream, request.Follow)
	host := pbs.HostRef{Name: files.Run.Node(), Role: pbs.ComputeHost}
	if request.OnSubmitHost || files.Away() {
		if peek.Landmarks == nil || files.Guest != nil {
			return pbs.ErrBadState.Because("its output stays on node %s", host.Name)
		}
		host, peek.Landmarks = files.Spec.Via, nil
	}
	errand := files.errand()
	errand.Meeting, errand.Peek = api.OpenMeeting, peek
	return l.appoint(c.w, c.Request, host, errand, false)
}

func peekable(view store.View, caller pbs.Caller, ref pbs.Ref) (*pbs.Job, error) {
	job, refusal := view.Find(ref, caller.Host)
	if refusal != nil {
		return nil, refusal
	}
	if !caller.Owns(job.Spec) && caller.Role < pbs.ManagerRole {
		return nil, pbs.ErrUnauthorized.Because("only its owner and managers may see a job's output")
	}
	if job.Array != nil {
		id, single := ref.ID()
		if !single || !id.IsSubjob() || !job.Spec.Indices.Contains(id.Index()) {
			return nil, pbs.ErrBadValue.Because("name one of the array's subjobs, such as %s", pbs.SubjobID(ref.Seq, job.Spec.Indices[0].First))
		}
		job = view.Subjob(job, id.Index())
	}
	if job.Spec.Interactive {
		return nil, pbs.ErrBadState.Because("an interactive job has no output files")
	}
	if job.Run == nil {
		return nil, pbs.ErrBadState.Because("it has not started")
	}
	return job, nil
}

// fetch needs no record, since the helper has the caller's own rights and spool.
func (l *leader) fetch(c *call, request *api.FetchRequest) error {
	id, single := request.Job.ID()
	if !single {
		return pbs.ErrBadValue.Because("name a job, an array or one subjob")
	}
	if c.caller.User == "" {
		return pbs.ErrUnauthorized.Because("root on %s may only look, since that host did not join with --admin", c.caller.Host)
	}
	if node, site := pbs.SplitNode(request.Node); site != "" {
		if err := l.checkFetchAway(c.caller, request.Job); err != nil {
			return err
		}
		return l.askHost(c, site, api.GuestErrand{Node: node, Owner: c.caller.User, Job: id})
	}
	errand := &api.Errand{User: c.caller.User, Root: c.caller.Root, Job: id, Fetch: l.fetchFrom(request.Node)}
	return l.appoint(c.w, c.Request, pbs.HostRef{Name: request.Node, Role: pbs.ComputeHost}, errand, false)
}

func (l *leader) fetchFrom(node string) *api.Fetch {
	fetch := new(api.Fetch)
	l.store.Read(func(view store.View) {
		if host := view.Host(node); host != nil {
			for _, job := range host.Jobs() {
				fetch.Going = append(fetch.Going, job.Run.ID)
			}
		}
	})
	return fetch
}
