package jobattr

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func settings(words ...string) []pbs.Setting {
	var all []pbs.Setting
	for _, word := range words {
		full, value, _ := strings.Cut(word, "=")
		name, resource, _ := strings.Cut(full, ".")
		all = append(all, pbs.Setting{Name: name, Resource: resource, Value: pbs.Text(value)})
	}
	return all
}

func testJob() *pbs.JobStatus {
	cpus := pbs.Resources{{Name: pbs.ResCPUs, Value: pbs.Long(2)}}
	spec := &pbs.Spec{
		Name: "model", Owner: "alice", Host: "login", WorkDir: "/work", SubmitQueue: "route", SubmitArguments: "-v A=secret",
		Asked:   []pbs.Ask{{Name: "nodes", Value: "1:ppn=2"}, {Name: "MEM", Value: "1gb"}, {Name: "walltime", Value: "60"}},
		Request: &pbs.Request{List: cpus, Chunks: []pbs.Chunk{{Count: 1, Resources: cpus}}},
	}
	return &pbs.JobStatus{
		Job:    pbs.Job{ID: pbs.JobID{Seq: 7}, Spec: spec, State: pbs.Queued, Queue: "workq", Created: 1000, Enqueued: 1000, Modified: 1000},
		Server: "head", Home: "/home/alice", Environment: pbs.Environment{}.With("A", "secret"),
	}
}

func listed(job *pbs.JobStatus, name string) string {
	for _, attribute := range List(job) {
		if attribute.FullName() == name {
			return attribute.Text
		}
	}
	return ""
}

func snapshot(t *testing.T, spec *pbs.Spec) string {
	t.Helper()
	encoded, err := json.Marshal(spec)
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}

func TestFinishedJobIsListedInPBSOrder(t *testing.T) {
	job := testJob()
	job.State, job.RunCount, job.Eligible, job.Comment = pbs.Finished, 1, 1000, "ran"
	job.Run = &pbs.Run{Slots: []pbs.Slot{{Node: "n01"}}, Started: 2000}
	job.End = &pbs.End{Time: 5000, Status: new(7), Usage: pbs.Usage{Session: 99}}
	job.Usage = &job.End.Usage
	var names []string
	for _, attribute := range List(job) {
		names = append(names, attribute.Name)
	}
	want := strings.Fields(`Job_Name Job_Owner resources_used job_state queue server Checkpoint ctime Error_Path exec_host exec_vnode
		Hold_Types Join_Path Keep_Files Mail_Points mtime Output_Path Priority qtime Rerunable Resource_List stime obittime session_id
		jobdir substate Variable_List comment etime run_count Stageout_status Exit_status Submit_arguments history_timestamp project Submit_Host`)
	if names = slices.Compact(names); !slices.Equal(names, want) {
		t.Errorf("got %v", names)
	}
	for name, want := range map[string]string{
		"exec_host": "n01/0*2", "substate": "93", "Exit_status": "7", "history_timestamp": "5", "jobdir": "/home/alice",
		"Error_Path": "login:/work/model.e7", "Variable_List.A": "secret", "Variable_List.PBS_O_QUEUE": "route",
	} {
		if got := listed(job, name); got != want {
			t.Errorf("%s = %q, want %q", name, got, want)
		}
	}
}

func TestPrivateJobShowsNoSecrets(t *testing.T) {
	job := testJob()
	job.Private, job.Environment = true, nil
	job.Spec.Program, job.Spec.Notes = []pbs.Text{"secret", "secret"}, []string{"secret"}
	for _, attribute := range List(job) {
		if attribute.Name == VariableList || strings.Contains(attribute.Text, "secret") {
			t.Errorf("%s = %s", attribute.FullName(), attribute.Text)
		}
	}
}

func TestArrayAndSubjob(t *testing.T) {
	job := testJob()
	if err := Apply(job.Spec, settings("array_indices_submitted=0-8:2%3"), Context{}); err != nil {
		t.Fatal(err)
	}
	job.ID, job.State = pbs.ArrayID(7), pbs.Begun
	job.Array = &pbs.Array{Remaining: pbs.Indices{{First: 6, Last: 8, Step: 2}}, Active: 1, Failed: 2}
	subjob := *job
	subjob.ID, subjob.Array, subjob.State = pbs.SubjobID(7, 0), nil, pbs.Queued
	for name, want := range map[string][2]string{
		"array": {"True", ""}, "array_id": {"", "7[].head"}, "array_index": {"", "0"}, "max_run_subjobs": {"3", ""}, "substate": {"70", "10"},
		"array_state_count": {"Queued:2 Running:1 Exiting:0 Expired:2", ""}, "array_indices_remaining": {"6-8:2", ""},
		"Output_Path": {"login:/work/model.o7.^array_index^", "login:/work/model.o7.0"},
	} {
		if got := [2]string{listed(job, name), listed(&subjob, name)}; got != want {
			t.Errorf("%s = %q, want %q", name, got, want)
		}
	}
}

func TestDepend(t *testing.T) {
	job := testJob()
	const typed = "depend=afterok:1:2.head:1:3[4].head@head,on:2, AfterAnyArray:5,afterstartarray:6[][3],afternotokarray:7[].head[2],runone:8"
	if err := Apply(job.Spec, settings(typed), Context{Server: "head"}); err != nil {
		t.Fatal(err)
	}
	want := []pbs.Dependency{
		{Kind: pbs.AfterOK, Job: pbs.JobID{Seq: 1}}, {Kind: pbs.AfterOK, Job: pbs.JobID{Seq: 2}}, {Kind: pbs.AfterOK, Job: pbs.SubjobID(3, 4)},
		{Kind: pbs.On, Count: 2}, {Kind: pbs.AfterAny, Job: pbs.ArrayID(5)}, {Kind: pbs.After, Job: pbs.ArrayID(6), Count: 3},
		{Kind: pbs.AfterNotOK, Job: pbs.ArrayID(7), Count: 2}, {Kind: pbs.RunOne, Job: pbs.JobID{Seq: 8}},
	}
	if !slices.Equal(job.Spec.Depend, want) {
		t.Errorf("got %v", job.Spec.Depend)
	}
	job.Spec.Depend, job.Dependents = want[3:6], []pbs.Dependency{{Kind: pbs.BeforeOK, Job: pbs.JobID{Seq: 9}}}
	if got := listed(job, Depend); got != "after:6[][3].head@head,afterany:5[].head@head,beforeok:9.head@head,on:2" {
		t.Errorf("depend = %s", got)
	}
}

func TestAlteringLeavesThePublishedSpecAlone(t *testing.T) {
	job := testJob()
	published := job.Spec
	before := snapshot(t, published)
	job.Spec = new(*published)
	for _, change := range []string{"Job_Name=second", "job_name=third one", "Resource_List.Walltime=", "Resource_List.select=2", "User_List=bob@other,carol@head,dave"} {
		if err := Apply(job.Spec, settings(change), Context{When: WhileWaiting, Server: "head"}); err != nil {
			t.Fatal(err)
		}
	}
	if snapshot(t, published) != before {
		t.Error("the published spec changed")
	}
	if job.Spec.Name != "third_one" || job.Spec.RunAs != "carol" || listed(job, OutputPath) != "login:/work/model.o7" || !slices.Equal(job.Spec.Asked, []pbs.Ask{{Name: "select", Value: "2"}}) {
		t.Errorf("got %+v", job.Spec)
	}
}

func TestWhoMaySetWhatWhen(t *testing.T) {
	running, waiting := Context{When: WhileRunning}, Context{When: WhileWaiting}
	for _, row := range []struct {
		setting string
		context Context
		want    pbs.Code
	}{
		{"Resource_List.walltime=5", running, 0},
		{"Resource_List.CPUT=5", running, 0},
		{"Resource_List.select=2", running, pbs.ErrJobRunning},
		{"Output_Path=/x", running, 0},
		{"Shell_Path_List=/bin/sh", running, pbs.ErrJobRunning},
		{"Account_Name=a", running, pbs.ErrJobRunning},
		{"Account_Name=a", Context{When: WhileRunning, Role: pbs.OperatorRole}, 0},
		{"depend=after:1", waiting, pbs.ErrReadOnly},
		{"array_indices_submitted=1-2", waiting, pbs.ErrReadOnly},
		{"max_run_subjobs=2", waiting, pbs.ErrInvalidRequest},
		{"Exit_status=0", Context{Role: pbs.ManagerRole}, pbs.ErrReadOnly},
		{"Variable_List.A=1", Context{}, pbs.ErrReadOnly},
		{"Priority.x=1", Context{}, pbs.ErrUnknownAttribute},
		{"create_resv_from_job=false", Context{}, 0},
		{"create_resv_from_job=true", Context{}, 0},
		{"tolerate_node_failures=none", Context{}, 0},
		{"Account_Name=a\nb", Context{}, pbs.ErrBadValue},
		{"Mail_Users=a@b\r\nBcc:c@d", Context{}, pbs.ErrBadValue},
		{"Resource_List.software=a\x1b[2J", Context{}, pbs.ErrBadValue},
		{"User_List=a,b", Context{}, pbs.ErrBadValue},
		{"User_List=a@other", Context{Server: "head"}, pbs.ErrBadValue},
		{"Shell_Path_List=/bin/sh@a,/bin/csh@b", Context{}, pbs.ErrBadValue},
		{"umask=8", Context{}, pbs.ErrBadValue},
		{"stagein=a:b", Context{}, pbs.ErrBadValue},
		{"depend=afterok:1[2-3]", Context{}, pbs.ErrBadValue},
		{"depend=on:0", Context{}, pbs.ErrBadValue},
	} {
		spec := testJob().Spec
		var got pbs.Code
		if refusal := pbs.AsError(Apply(spec, settings("Priority=9", row.setting), row.context)); refusal != nil {
			got = refusal.Code
		}
		if got != row.want || (spec.Priority == 9) != (got == 0) {
			t.Errorf("%q at %+v: got %d and priority %d, want %d", row.setting, row.context, got, spec.Priority, row.want)
		}
	}
}

// Whatever is accepted can be stored, and is listed on one line.
func FuzzApply(f *testing.F) {
	for i, declared := range table {
		if declared.set != nil {
			for _, value := range []string{"oe", "1-9:2%3", "afterokarray:1[][2].head,on:1", "a@h:/b,c@h:d", "/bin/sh@h"} {
				f.Add(uint8(i), value)
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, value string) {
		job, name := testJob(), table[int(which)%len(table)].name
		if err := Apply(job.Spec, settings(name+"="+value), Context{Server: "head"}); err != nil {
			if refusal := pbs.AsError(err); refusal.Code == pbs.ErrSystem || refusal.Attribute == "" || strings.ContainsAny(err.Error(), "\r\x1b\x00") {
				t.Fatalf("%s=%q: %#v", name, value, refusal)
			}
			return
		}
		var stored pbs.Spec
		if err := json.Unmarshal([]byte(snapshot(t, job.Spec)), &stored); err != nil || !reflect.DeepEqual(&stored, job.Spec) {
			t.Fatalf("%s=%q: %+v is read back as %+v, %v", name, value, job.Spec, stored, err)
		}
		if got := listed(job, name); strings.ContainsAny(got, "\n\r\x1b\x00") {
			t.Fatalf("%s = %q", name, got)
		}
	})
}
