package accounting

import (
	"bytes"
	"strconv"
	"strings"
	"unicode"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// record is a line being built. Each field leaves a blank after it.
type record []byte

// appendRecord adds MM/DD/YYYY HH:MM:SS;TYPE;ID;TEXT and a newline.
func appendRecord(line []byte, server string, event pbs.Event) []byte {
	r := record(event.Time.Local().AppendFormat(line, "01/02/2006 15:04:05;"))
	if event.Reservation != nil {
		r.reservation(server, event)
		return append(bytes.TrimRight(r, " "), '\n')
	}
	r = append(r, string(event.Kind)+";"+event.Job.ID.At(server)+";"...)
	switch job := event.Job; event.Kind {
	case pbs.EventQueued:
		r.identity(job)
		r.relations(job.Spec, server)
		r.resources("Resource_List", job.Spec.Request.List)
	case pbs.EventStarted:
		r.start(job)
		r.assigned(job)
	case pbs.EventEnded, pbs.EventRequeued:
		r.start(job)
		r.end(job)
	case pbs.EventDeleted:
		r.text("requestor", event.By)
	case pbs.EventAborted:
		r = append(r, clean(event.Reason, ' ')...)
	case pbs.EventAltered:
		for _, setting := range event.Settings {
			// The log is fed to reporting tools, and environments hold secrets.
			if strings.EqualFold(setting.Name, "Variable_List") {
				setting.Value = "(hidden)"
			}
			r.text(clean(setting.FullName(), '_'), string(setting.Value))
		}
	case pbs.EventSuspended:
		if job.Run != nil {
			r.text("resources_used.walltime", job.Run.Elapsed(event.Time).String())
		}
	}
	return append(bytes.TrimRight(r, " "), '\n')
}

// clean replaces whatever would split a value or a record for those who parse the log.
func clean(text string, with rune) string {
	return strings.Map(func(r rune) rune {
		if r == ';' || r == '"' || unicode.IsSpace(r) || unicode.IsControl(r) {
			return with
		}
		return r
	}, text)
}

func (r *record) add(parts ...string) {
	for _, part := range parts {
		*r = append(*r, part...)
	}
}

func (r *record) text(key, value string) { r.add(key, "=", clean(value, '_'), " ") }

func (r *record) number(key string, value int64) {
	r.add(key, "=")
	*r = append(strconv.AppendInt(*r, value, 10), ' ')
}

func (r *record) resources(prefix string, list pbs.Resources) {
	for _, resource := range list {
		r.add(prefix, ".")
		r.text(resource.Name, resource.Text)
	}
}

func (r *record) identity(job *pbs.Job) {
	spec := job.Spec
	r.text("user", spec.User())
	r.text("group", spec.Group())
	if spec.Account != "" {
		r.add(`account="`, clean(spec.Account, '_'), `" `)
	}
	r.text("project", spec.ProjectName())
	r.text("jobname", spec.Name)
	r.text("queue", job.Queue)
	r.number("ctime", job.Created.Unix())
	r.number("qtime", job.Enqueued.Unix())
	r.number("etime", job.Eligible.Unix())
}

func (r *record) relations(spec *pbs.Spec, server string) {
	var conditions []string
	for _, dependency := range spec.Depend {
		subject := dependency.Job.At(server)
		if dependency.Kind == pbs.On {
			subject = strconv.Itoa(dependency.Count)
		}
		conditions = append(conditions, string(dependency.Kind)+":"+subject)
	}
	if len(conditions) > 0 {
		r.text("depend", strings.Join(conditions, ","))
	}
	if len(spec.Indices) > 0 {
		r.text("array_indices", spec.Indices.String())
	}
}

// start gives an array no exec_host, by which reports avoid counting it beside
// its subjobs.
func (r *record) start(job *pbs.Job) {
	r.identity(job)
	if job.Away() {
		r.text("exec_server", job.Run.Loan.Site)
	} else if guest := job.Guest; guest != nil {
		r.text("peer_owner", guest.Owner)
		r.text("peer_origin", guest.ID())
	}
	if job.Run != nil {
		r.number("start", job.Run.Started.Unix())
		r.text("exec_host", job.ExecHost())
		r.text("exec_vnode", job.ExecVnode())
	} else if job.Array != nil {
		r.number("start", job.Array.Started.Unix())
		r.text("array_indices", job.Spec.Indices.String())
	}
	r.resources("Resource_List", job.Spec.Request.List)
}

func (r *record) assigned(job *pbs.Job) {
	if job.Run == nil {
		return
	}
	for _, name := range []string{pbs.ResMem, pbs.ResCPUs, pbs.ResGPUs, pbs.ResVMem} {
		if value, ok := job.Spec.Request.List.Get(name); ok {
			if value.Kind == pbs.KindSize {
				value = pbs.InKB(value.N)
			}
			r.text("resource_assigned."+name, value.Text)
		}
	}
}

func (r *record) end(job *pbs.Job) {
	if job.End == nil {
		return
	}
	r.number("session", int64(job.End.Usage.Session))
	r.number("end", job.End.Time.Unix())
	if job.End.Status != nil {
		r.number("Exit_status", int64(*job.End.Status))
	}
	if job.Run != nil {
		r.resources("resources_used", job.End.Usage.Resources(job.Spec.Request))
	}
	r.number("run_count", int64(job.RunCount))
}
