package jobattr

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// List is the job's full listing in the order of qstat -f, without the
// attributes that are unset. Variable_List has one entry for each variable.
func List(job *pbs.JobStatus) []pbs.Attribute {
	listed := make([]pbs.Attribute, 0, len(table))
	for i := range table {
		switch declared := &table[i]; {
		case declared.private && job.Private:
		case declared.members != nil:
			for _, member := range declared.members(job) {
				listed = append(listed, pbs.Attribute{Name: declared.name, Resource: member.Name, Value: member.Value})
			}
		case declared.get != nil:
			if value := declared.get(job); value.Text != "" {
				listed = append(listed, pbs.Attribute{Name: declared.name, Value: value})
			}
		}
	}
	return listed
}

func text[S ~string](s S) pbs.Value { return pbs.String(string(s)) }

func only(condition bool, value pbs.Value) pbs.Value {
	if condition {
		return value
	}
	return pbs.Value{}
}

// count is unset at zero.
func count(n int) pbs.Value { return only(n != 0, pbs.Long(int64(n))) }

func instant(t pbs.Time) pbs.Value {
	if t == 0 {
		return pbs.Value{}
	}
	return pbs.Value{Kind: pbs.KindTime, N: int64(t), Text: t.String()}
}

func ofRun(j *status, describe func(*pbs.Job) string) pbs.Value {
	if j.Run == nil {
		return pbs.Value{}
	}
	return text(describe(&j.Job))
}

func resourcesUsed(j *status) []pbs.Resource {
	if j.Usage == nil {
		return nil
	}
	return j.Usage.Resources(j.Spec.Request)
}

func sessionID(j *status) pbs.Value {
	if j.Usage == nil {
		return pbs.Value{}
	}
	return count(j.Usage.Session)
}

func startTime(j *status) pbs.Value {
	switch {
	case j.Run != nil:
		return instant(j.Run.Started)
	case j.Array != nil:
		return instant(j.Array.Started)
	}
	return pbs.Value{}
}

func endTime(j *status) pbs.Time {
	if j.End == nil {
		return 0
	}
	return j.End.Time
}

func exitStatus(j *status) pbs.Value {
	if j.End == nil || j.End.Status == nil {
		return pbs.Value{}
	}
	return pbs.Long(int64(*j.End.Status))
}

func killDelay(j *status) pbs.Value {
	if j.Spec.KillDelay == nil {
		return pbs.Value{}
	}
	return pbs.Long(j.Spec.KillDelay.Seconds())
}

// stageOutStatus claims success only if the node reported a process: nothing is
// staged out of a job that could not start, or whose end was forced.
func stageOutStatus(j *status) pbs.Value {
	switch {
	case j.End == nil:
		return pbs.Value{}
	case j.End.StageOutFailed:
		return pbs.Long(0)
	}
	return only(j.End.Usage.Session != 0, pbs.Long(1))
}

// substate has PBS's numbers, which some clients read.
func substate(j *status) int64 {
	switch {
	case j.State == pbs.Queued:
		return 10
	case j.State == pbs.Held && j.Unmet > 0:
		return 22
	case j.State == pbs.Held:
		return 20
	case j.State == pbs.Waiting:
		return 30
	case j.State == pbs.Running:
		return 42
	case j.State == pbs.Suspended && j.Run != nil && j.Run.Suspension != nil && j.Run.Suspension.By == pbs.ByScheduler:
		return 45
	case j.State == pbs.Suspended:
		return 43
	case j.State == pbs.Begun:
		return 70
	case j.End == nil || j.End.Deleted:
		return 91
	case j.Succeeded():
		return 92
	}
	return 93
}

// jobDir is where the job starts, or empty if the home directory is needed
// and unknown.
func jobDir(j *status) string {
	if j.Spec.Sandbox && j.Home != "" {
		return string(j.Home) + "/pbs." + j.ID.At(j.Server) + ".x8z"
	}
	return string(cmp.Or(j.Spec.InitDir, j.Home))
}

func outputPath(j *status, stream pbs.Stream) pbs.Value {
	home := cmp.Or(string(j.Home), "~")
	job, server := j.AsSubmitted(j.Server)
	context := pbs.PathContext{Server: server, Home: home, JobDir: home, Lookup: j.Environment.Lookup}
	return text(cmp.Or(job.Spec.File(stream).Host, job.Spec.Host) + ":" + job.OutputPath(stream, context))
}

func variables(j *status) []pbs.Resource {
	own := []pbs.Resource{
		{Name: "PBS_O_WORKDIR", Value: text(j.Spec.WorkDir)},
		{Name: "PBS_O_SYSTEM", Value: text("Linux")},
		{Name: "PBS_O_QUEUE", Value: text(j.Spec.SubmitQueue)},
		{Name: "PBS_O_HOST", Value: text(j.Spec.Host)},
	}
	var listed []pbs.Resource
	for name, value := range j.Environment.All() {
		if name != "" && !slices.ContainsFunc(own, func(r pbs.Resource) bool { return r.Name == name }) {
			listed = append(listed, pbs.Resource{Name: name, Value: text(value)})
		}
	}
	return append(listed, own...)
}

func staging(files []pbs.Staging) pbs.Value {
	var entries []string
	for _, file := range files {
		entries = append(entries, string(file.Exec)+"@"+file.Host+":"+string(file.Storage))
	}
	return text(strings.Join(entries, ","))
}

// umask is, as in PBS, the number whose decimal digits are the mask's octal ones.
func umask(j *status) pbs.Value {
	if j.Spec.Umask == nil {
		return pbs.Value{}
	}
	mask := int64(*j.Spec.Umask)
	return pbs.Long(mask>>6*100 + mask>>3&7*10 + mask&7)
}

func tagged(tag string, words []pbs.Text) pbs.Value {
	var all strings.Builder
	for _, word := range words {
		all.WriteString("<jsdl-hpcpa:" + tag + ">" + string(word) + "</jsdl-hpcpa:" + tag + ">")
	}
	return text(all.String())
}

func executable(j *status) pbs.Value {
	return tagged("Executable", j.Spec.Program[:min(1, len(j.Spec.Program))])
}

func argumentList(j *status) pbs.Value {
	if len(j.Spec.Program) > 0 {
		return tagged("Argument", j.Spec.Program[1:])
	}
	return tagged("Argument", j.Spec.ScriptArguments)
}

func arrayStateCount(j *status) pbs.Value {
	if j.Array == nil {
		return pbs.Value{}
	}
	return text(fmt.Sprintf("Queued:%d Running:%d Exiting:0 Expired:%d", j.Array.Queued(), j.Array.Active, j.Array.Ended()))
}

func submittedIndices(j *status) pbs.Value {
	if !j.ID.IsArray() {
		return pbs.Value{}
	}
	return text(j.Spec.Indices.String())
}

func remainingIndices(j *status) pbs.Value {
	if j.Array == nil {
		return pbs.Value{}
	}
	return text(cmp.Or(j.Array.Remaining.String(), "-"))
}

func estimated(j *status) []pbs.Resource {
	if j.Estimate == nil {
		return nil
	}
	start := pbs.Resource{Name: "start_time", Value: instant(j.Estimate.Start)}
	// A qalter may have changed the chunks since.
	spec := j.InShape(j.Estimate.Shape).Spec
	if len(j.Estimate.Nodes) != spec.Request.ChunkCount() {
		return []pbs.Resource{start}
	}
	planned := pbs.Job{Spec: spec, Run: &pbs.Run{}}
	for _, node := range j.Estimate.Nodes {
		planned.Run.Slots = append(planned.Run.Slots, pbs.Slot{Node: node})
	}
	return []pbs.Resource{{Name: "exec_vnode", Value: text(planned.ExecVnode())}, start}
}
