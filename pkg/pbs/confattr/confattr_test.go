package confattr

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/cli/qmgr/script"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// site is a configuration and one node, n1.
type site struct {
	Config *pbs.Config
	Node   *pbs.Node
}

func newSite() site {
	return site{pbs.NewConfig("head"), &pbs.Node{Name: "n1", Detected: pbs.Resources{{Name: pbs.ResCPUs, Value: pbs.Long(4)}}}}
}

func directives(t *testing.T, text string) (all []*pbs.Directive) {
	t.Helper()
	reader := script.NewReader(strings.NewReader(text))
	for item, ok := reader.Next(); ok; item, ok = reader.Next() {
		if item.Err != nil {
			t.Fatalf("%s: %v", item.Text, item.Err)
		}
		s := item.Statement
		all = append(all, &pbs.Directive{Verb: pbs.Verb(strings.TrimPrefix(string(s.Verb), "un")), Object: s.Object, Name: strings.Join(s.Names, ""), Settings: s.Settings})
	}
	return all
}

func (s site) json(t *testing.T) string {
	text, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// apply also checks that the directive leaves its inputs alone.
func (s site) apply(t *testing.T, directive *pbs.Directive) (next site, notes []string, err error) {
	t.Helper()
	before := s.json(t)
	if next = s; directive.Object == pbs.NodeObject {
		next.Node, notes, err = ApplyNode(s.Config, s.Node, directive.Settings)
	} else {
		next.Config, notes, err = ApplyConfig(s.Config, directive)
	}
	if after := s.json(t); after != before {
		t.Fatalf("%+v changed its input from\n%s\nto\n%s", directive, before, after)
	}
	if err != nil {
		return s, nil, err
	}
	return next, notes, nil
}

func run(t *testing.T, text string) (s site, notes string, err error) {
	t.Helper()
	s = newSite()
	for _, directive := range directives(t, text) {
		var more []string
		if s, more, err = s.apply(t, directive); err != nil {
			break
		}
		notes += strings.Join(more, "\n")
	}
	return s, notes, err
}

func (s site) listing() (lines []string) {
	add := func(owner string, attributes []pbs.Attribute) {
		for _, attribute := range attributes {
			lines = append(lines, owner+" "+attribute.FullName()+" = "+attribute.Text)
		}
	}
	add("server", ListServer(&pbs.ClusterStatus{Config: s.Config}))
	add("sched", ListSched(&s.Config.Sched))
	add("n1", ListNode(&pbs.NodeStatus{Node: *s.Node, States: []string{readState(s.Node)[0].Text}}))
	for _, queue := range s.Config.Queues {
		add(queue.Name, ListQueue(queue, pbs.Load{}))
	}
	for _, def := range s.Config.Resources {
		add(def.Name, ListResource(def))
	}
	return lines
}

// Each case gives the lines that its directives add to a fresh site's listings.
func TestSettings(t *testing.T) {
	for text, want := range map[string]string{
		"s s SCHEDULING=f; u s scheduling":                             "",
		"s s default_chunk.ncpus=2; u s default_chunk":                 "",
		"s s job_history_duration=60; s s job_history_duration=''":     "",
		"s s keep_completed=2592000":                                   "server job_history_duration = 720:00:00",
		"s s managers='a@*, b@*'; s s managers+=a@*,c,managers-=b@*":   "server managers = a@*,c",
		"s s next_job_number=500":                                      "server next_job_number = 500",
		"s s next_job_number=1000000000001":                            "server next_job_number = 1000000000001",
		"s s resources_min.walltime=0, resources_default.mem=4b":       "server resources_min.walltime = 00:00:00|server resources_default.mem = 4b",
		"s s resources_max.MEM=1G, resources_max.mem+=512mb":           "server resources_max.mem = 1536mb",
		"s s max_run=[u:pbs_generic=1]; s s max_run=[u:bob=3]":         "server max_run = [u:PBS_GENERIC=1],[u:bob=3]",
		"s s max_run='[u:a=1],[g:b=2]', max_run=[u:a=5]":               "server max_run = [u:a=5],[g:b=2]",
		"s s max_run='[u:a=1],[g:b=2]', max_run-=[u:a]":                "server max_run = [g:b=2]",
		"s s max_run_res.mem=[p:x=1gb], max_run=[p:x=1];u s max_run":   "server max_run_res.mem = [p:x=1gb]",
		"s q workq max_user_res.mem=1gb, max_running=2,max_running+=1": "workq max_running = 3|workq max_user_res.mem = 1gb",
		"s q workq max_running=2; u q workq max_running":               "",
		"s q workq kill_delay=0":                                       "workq kill_delay = 0",
		"s q workq kill_delay+=5; s q workq kill_delay-=1":             "workq kill_delay = 14",
		"s q workq resources_max.nodes=4,resources_max.procct=8":       "workq resources_max.ncpus = 8|workq resources_max.nodect = 4",
		"s q workq queue_type=r, route_destinations=later,next@head":   "workq queue_type = Route|workq route_destinations = later,next",
		"s sc quanta=250ms,2s,16m,1h,2d,01:30:00,90":                   "sched quanta = 250ms,00:00:02,00:16:00,01:00:00,48:00:00,01:30:00,00:01:30",
		"s sc default quanta+=1.5s, quanta-=16m":                       "sched quanta = 00:32:00,1500ms",
		"s sc aging=0, policy=MLFQ-strict, quantum_clock=cpu":          "sched policy = mlfq-strict|sched quantum_clock = cpu|sched ageing = 00:00:00",
		"c r ngpus; s r ngpus type=long; s r ngpus flag=hn":            "",
		"c r lic; s r lic type=float; s r lic flag=qnh, flag-=n":       "lic type = float|lic flag = hq",
		"s n n1 resources_available.ncpus+=2":                          "n1 resources_available.ncpus = 6",
		"s n n1 np=8; u n n1 resources_available.ncpus":                "",
		"s n n1 state=down,offline, note=fan":                          "n1 state = offline|n1 comment = fan",
		"s n n1 state+=offline; s n n1 state-=offline":                 "",
		"c r ib type=boolean,flag=h; s n n1 properties=ib":             "n1 resources_available.ib = True|ib type = boolean|ib flag = h",
	} {
		s, notes, err := run(t, text)
		fresh := newSite().listing()
		got := strings.Join(slices.DeleteFunc(s.listing(), func(line string) bool { return slices.Contains(fresh, line) }), "|")
		if err != nil || notes != "" || got != want {
			t.Errorf("%s: got %q, notes %q, error %v; want %q", text, got, notes, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		text   string
		code   pbs.Code
		detail string
	}{
		{"s s sheduling=t", pbs.ErrUnknownAttribute, "the nearest is scheduling"},
		{"s s nppcv=1", pbs.ErrUnknownAttribute, "the nearest is mailer"},
		{"s s total_job=1", pbs.ErrUnknownAttribute, "the nearest is mail_"},
		{"s s resources_default.mem=4", pbs.ErrBadValue, "write 4mb or 4gb"},
		{"s s resources_max.pmem=1gb, resources_max.pmem+=4", pbs.ErrBadValue, "write 4mb or 4gb"},
		{"s s max_run_res.mem=[u:a=64]", pbs.ErrBadValue, "write 64mb or 64gb"},
		{"s s max_user_res.vmem=64", pbs.ErrBadValue, "write 64mb or 64gb"},
		{"s n n1 resources_available.mem=64", pbs.ErrBadValue, "write 64mb or 64gb"},
		{"s s resources_default.walltime=0", pbs.ErrBadValue, "no time"},
		{"s q workq resources_max.cput=5, resources_max.cput-=5", pbs.ErrBadValue, "no time"},
		{"s s resources_default.nice=99", pbs.ErrBadValue, "from -20 to 19"},
		{"s s resources_default.place=spread", pbs.ErrBadValue, "free|pack|scatter"},
		{"s s policy=mlfq", pbs.ErrUnknownAttribute, "belongs to the sched"},
		{"s s comment.mem=x", pbs.ErrUnknownAttribute, "leave out .mem"},
		{"s s total_jobs=1", pbs.ErrReadOnly, "total_jobs"},
		{"s s scheduling=maybe", pbs.ErrBadValue, `"maybe": write True or False`},
		{"s s comment+=x", pbs.ErrBadValue, "use ="},
		{"s s resources_max.waltime=1", pbs.ErrUnknownResource, "the nearest is walltime"},
		{"s s resources_max=1", pbs.ErrUnknownResource, "resources_max.ncpus"},
		{"s s resources_available.ncpus-=1", pbs.ErrBadValue, "below zero"},
		{"s s default_chunk.walltime=1", pbs.ErrNotChunkResource, "resources_default.walltime"},
		{"s s default_queue=nope", pbs.ErrUnknownQueue, "nope"},
		{"s s managers='a b'", pbs.ErrBadValue, "commas"},
		{"s s mailer=sendmail", pbs.ErrBadValue, "full path"},
		{"s s mail_from=-oQ", pbs.ErrBadValue, "bare name"},
		{"s s smtp_server=relay", pbs.ErrBadValue, "HOST:PORT"},
		{"s s max_array_size=0", pbs.ErrBadValue, "from 1"},
		{"s s max_run=5", pbs.ErrBadValue, "[u:NAME=N]"},
		{"s s max_run=[u:PBS_ALL=5]", pbs.ErrBadValue, "[o:PBS_ALL=N]"},
		{"s s max_run=[u:a=-1]", pbs.ErrBadValue, "below zero"},
		{"s s max_run_res.arch=[u:a=1]", pbs.ErrBadValue, "only amounts"},
		{"s s max_run=[u:a=1]; s s max_user_run=2", pbs.ErrMixedLimits, "max_run = [u:PBS_GENERIC=2]"},
		{"s q workq max_queuable=2; s q workq max_queued=[u:a=1]", pbs.ErrMixedLimits, "max_queued = [o:PBS_ALL=2]"},
		{"s s max_run=[u:a=1]" + strings.Repeat(",[u:a=1]", maxLimits), pbs.ErrBadValue, "at most 5000 limits"},
		{"s s" + strings.Repeat(" comment=a", 201), pbs.ErrInvalidRequest, "at most 200"},
		{"c q workq", pbs.ErrQueueExists, ""},
		{"c q 9lives", pbs.ErrBadValue, "start with a letter"},
		{"d q nope", pbs.ErrUnknownQueue, ""},
		{"u q workq queue_type", pbs.ErrBadValue, "Execution"},
		{"s q workq route_destinations=workq", pbs.ErrBadValue, "itself"},
		{"s sc quanta=0", pbs.ErrBadValue, "1ms"},
		{"s sc ageing=2w", pbs.ErrBadValue, "250ms"},
		{"s sc policy=fifo", pbs.ErrBadValue, "mlfq, mlfq-strict"},
		{"s sc other policy=mlfq", pbs.ErrInvalidRequest, "other"},
		{"c r ngpus type=size", pbs.ErrBadValue, "built in as a long"},
		{"d r ncpus", pbs.ErrInvalidRequest, "built in"},
		{"c r x flag=q", pbs.ErrBadValue, "only an amount"},
		{"c r x type=long,flag=n", pbs.ErrBadValue, "need h"},
		{"c r x; c r X", pbs.ErrInvalidRequest, "already exists"},
		{"c r x type=long; s q workq max_run_res.x=[u:a=1]; d r x", pbs.ErrBusy, "unset queue workq max_run_res.x"},
		{"c r x; s s resources_default.x=a; s r x type=long", pbs.ErrBusy, "unset server resources_default.x"},
		{"s n n1 state=ofline", pbs.ErrBadValue, "offline or free"},
		{"s n n1 queue=nope", pbs.ErrUnknownQueue, "nope"},
	} {
		_, _, err := run(t, c.text)
		if got := pbs.AsError(err); got == nil || got.Code != c.code || !strings.Contains(got.Detail, c.detail) {
			t.Errorf("%s: got %v, want %d with %q", c.text, err, c.code, c.detail)
		}
	}
}

func TestWhatIsNotCarriedOverChangesNothing(t *testing.T) {
	for text, name := range map[string]string{
		"s s flatuid=True":                          "flatuid",
		"s s keep_completed=300":                    "keep_completed",
		"s s jobscript_max_size=100mb":              "jobscript_max_size",
		"s q workq resources_max.nodes=2:ppn=8":     "resources_max.nodes",
		"s q workq route_destinations=q@elsewhere":  "route_destinations",
		"s q workq resources_default.mppwidth=1":    "resources_default.mppwidth",
		"s s resources_default.soft_walltime=10":    "resources_default.soft_walltime",
		"s r ngpus flag+=m":                         "flag m of ngpus",
		"s sc preempt_order=SCR":                    "preempt_order",
		"s r ngpus flag=q":                          "flag of ngpus",
		"s n n1 properties=undefined":               "properties",
		"s n n1 Mom=other.example.org":              "Mom",
		"s n n1 resources_available.mem=@elsewhere": "resources_available.mem",
	} {
		s, notes, err := run(t, text)
		if err != nil || !strings.HasPrefix(notes, "not carried over: "+name+": ") || s.json(t) != newSite().json(t) {
			t.Errorf("%s: got notes %q, error %v and %s", text, notes, err, s.json(t))
		}
	}
}

func TestDeletingTheDefaultQueueUnsetsIt(t *testing.T) {
	if s, _, err := run(t, "d q workq"); err != nil || s.Config.Server.DefaultQueue != "" || len(s.Config.Queues) != 0 {
		t.Errorf("got %s and error %v", s.json(t), err)
	}
}

func TestRoles(t *testing.T) {
	for role, text := range map[pbs.Role]string{
		pbs.OperatorRole: "s s scheduling=f; s q a enabled=t, max_run=[u:a=1]; s n n1 state+=offline, comment=x; s s misspelt=1",
		pbs.ManagerRole: "s s comment=x, MAILER=/bin/x; u s managers; s s operators+=me; s s default_qsub_arguments=-V; " +
			"s s smtp_server=a:25; s q a acl_users=me; s n n1 queue=a; s r a flag=h; s sc policy=mlfq; c q a; d n n1",
	} {
		for _, directive := range directives(t, text) {
			if got := RoleNeeded(directive); got != role {
				t.Errorf("%+v needs role %d, want %d", directive, got, role)
			}
		}
	}
}

func TestNodeJobsHaveAnEntryForEachCPU(t *testing.T) {
	got := jobsByCPU([]pbs.NodeJob{{ID: "1.h", CPUs: 2}, {ID: "2.h", CPUs: 4, Suspended: true}, {ID: "3[1].h", CPUs: 1}})
	if want := "1.h/0, 1.h/1, 2.h/0, 3[1].h/2"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Whatever any run of settings leads to, its printed form rebuilds it.
func TestPrintedSettingsRebuildAnySite(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	const resources = "c r tags type=string_array,flag=h; c r lic type=float,flag=q; c r ib type=boolean,flag=h"
	settable := map[pbs.ObjectKind][]string{}
	for _, kind := range []pbs.ObjectKind{pbs.ServerObject, pbs.SchedObject, pbs.QueueObject, pbs.NodeObject} {
		settable[kind] = Settable(kind)
	}
	for range 40 {
		rebuilt, _, _ := run(t, resources)
		s, accepted := rebuilt, 0
		for range 400 {
			kind := pbs.ObjectKind(pick("server", "sched", "queue", "node"))
			setting := pbs.Setting{
				Name: pick(settable[kind]...), Resource: pick("", "", "", "", "", "mem", "ncpus", "walltime", "tags", "lic", "host"),
				Op: pbs.Op(pick("", "", "", "+=", "-=", "unset")),
				Value: pbs.Text(pick("1", "0", "7", "-3", "2.5", "3gb", "t", "10:00", "workq", "a,b,a", "ib", "n1", "offline", "force_excl", "250ms", ",",
					"[u:a=1]", "[g:b=2],[o:PBS_ALL=3]", "/bin/x", "h:25", "r", "cpu", `it's "x"`, "9223372036854775807")),
			}
			var err error
			if s, _, err = s.apply(t, &pbs.Directive{Verb: pbs.Set, Object: kind, Name: map[pbs.ObjectKind]string{"queue": "workq"}[kind], Settings: []pbs.Setting{setting}}); err == nil {
				accepted++
			}
		}
		for _, directive := range []*pbs.Directive{
			{Object: pbs.ServerObject, Settings: append([]pbs.Setting{{Name: "default_queue", Op: pbs.Unset}}, ServerSettings(&pbs.ClusterStatus{Config: s.Config})...)},
			{Object: pbs.SchedObject, Settings: SchedSettings(&s.Config.Sched)},
			{Object: pbs.QueueObject, Name: "workq", Settings: QueueSettings(s.Config.Queues[0])},
			{Object: pbs.NodeObject, Settings: NodeSettings(s.Node)},
		} {
			directive.Verb = pbs.Set
			var err error
			if rebuilt, _, err = rebuilt.apply(t, directive); err != nil {
				t.Fatalf("%+v: %v", directive, err)
			}
		}
		if got, want := rebuilt.listing(), s.listing(); !slices.Equal(got, want) || accepted < 40 {
			t.Fatalf("after %d settings got\n%s\nwant\n%s", accepted, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}

func TestAMistypedSiteLeavesTheRoutesAlone(t *testing.T) {
	s, _, err := run(t, "s q workq route_destinations=near; s q workq route_destinations=far@phsy")
	if err != nil || strings.Join(s.Config.Queue("workq").Destinations, ",") != "near" {
		t.Errorf("got %s and error %v", s.json(t), err)
	}
}
