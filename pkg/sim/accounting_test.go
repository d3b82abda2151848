package sim_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/sim"
)

// stamped is a record that was written at that second, in a zone five hours west.
func stamped(second int64, rest string) string {
	return time.Unix(second, 0).In(time.FixedZone("", -5*3600)).Format("01/02/2006 15:04:05;") + rest + "\n"
}

// ended is the E record of a job of ann's.
func ended(id string, eligible, start, end int64, rest string) string {
	return stamped(end, fmt.Sprintf("E;%s;user=ann group=chem jobname=sim ctime=1 qtime=1 etime=%d start=%d end=%d %s", id, eligible, start, end, rest))
}

const oneCPU = "exec_vnode=(n1:ncpus=1) Resource_List.select=1:ncpus=1"

func readAccounting(t *testing.T, text string) *sim.Workload {
	t.Helper()
	w, err := sim.ReadAccounting(write(t, "20270104", text))
	must(t, err)
	return w
}

func machineOf(w *sim.Workload) string {
	var nodes []string
	for _, node := range w.Machine.Nodes {
		text := node.Name
		for _, resource := range node.Has {
			text += ":" + resource.Name + "=" + resource.Text
		}
		nodes = append(nodes, text)
	}
	return strings.Join(nodes, " ")
}

func TestAccountingRecordsBecomeJobs(t *testing.T) {
	for name, test := range map[string]struct{ log, jobs, machine, dropped string }{
		"OpenPBS": {
			log: stamped(90, "L;license;floating license hour:0 day:0") + stamped(100, "Q;1.h;queue=long") + stamped(101, "A;0.h;Job deleted; it's \"gone") +
				ended("1.h", 100, 110, 175, `account="a b" project=p1 queue=long exec_host=n1/0*4+n2/0*4 exec_vnode=(n1[0]:ncpus=2:mem=1048576kb+n1[1]:ncpus=2)+(n2:ncpus=4:mem=1048576kb) `+
					"Resource_List.matlab=2 Resource_List.mem=2gb Resource_List.ncpus=8 Resource_List.nodect=2 Resource_List.place=scatter:excl Resource_List.select=2:ncpus=4:mem=1gb "+
					"Resource_List.walltime=01:00:00 resources_used.walltime=00:01:00"),
			jobs:    "1.h sim ann chem long p1 a b at 100 ran 60 waited 10 select=2:ncpus=4:mem=1gb matlab=2 place=scatter:excl walltime=01:00:00",
			machine: "n1:mem=1gb:ncpus=4 n2:mem=1gb:ncpus=4",
		},
		"the site's defaults show only in exec_vnode": {
			log:     ended("1.h", 100, 100, 100, "project=_pbs_project_default exec_vnode=(n1:ncpus=4:mem=2048kb)+(n1:ncpus=4:mem=2048kb)+(g1:ncpus=1:ngpus=2) Resource_List.select=2+ngpus=2"),
			jobs:    "1.h sim ann chem at 100 ran 1 waited 0 select=2:ncpus=4:mem=2mb+ngpus=2:ncpus=1",
			machine: "g1:mem=4mb:ncpus=1:ngpus=2 n1:mem=4mb:ncpus=8",
		},
		"Torque": {
			log: ended("1.h", 100, 100, 130, "owner=ann@h exec_host=a/0+a/1+b/2-3+c/0,4-5 Resource_List.mem=7gb Resource_List.neednodes=3 Resource_List.nodes=2:ppn=2+1:ppn=3:fast") +
				ended("2.h", 100, 0, 140, ""),
			jobs:    "1.h sim ann chem at 100 ran 30 waited 0 select=2:ncpus=2:mem=2gb+1:ncpus=3:mem=3gb",
			machine: "a:mem=2gb:ncpus=2 b:mem=2gb:ncpus=2 c:mem=3gb:ncpus=3", dropped: "never ran (1)",
		},
		"subjobs come in the order of their indices, not of their ends": {
			log: ended("10.h", 100, 105, 106, oneCPU) + ended("9[10].h", 100, 100, 105, oneCPU) + ended("9[2].h", 100, 100, 109, oneCPU) + ended("9[].h", 100, 100, 109, ""),
			jobs: "9[2].h sim ann chem at 100 ran 9 waited 0 select=1:ncpus=1\n9[10].h sim ann chem at 100 ran 5 waited 0 select=1:ncpus=1\n" +
				"10.h sim ann chem at 100 ran 1 waited 5 select=1:ncpus=1",
			machine: "n1:ncpus=2",
		},
		"a requeued job is its last run, and a repeated record counts once": {
			log:  strings.Replace(ended("1.h", 100, 100, 200, oneCPU), ";E;", ";R;", 1) + strings.Repeat(ended("1.h", 100, 230, 250, oneCPU), 2),
			jobs: "1.h sim ann chem at 200 ran 20 waited 30 select=1:ncpus=1", machine: "n1:ncpus=1",
		},
		"a suspended job waits, and holds no CPU": {
			log:  stamped(110, "z;1.h;resources_used.walltime=00:00:10") + ended("2.h", 110, 110, 130, oneCPU) + stamped(130, "r;1.h;") + ended("1.h", 95, 100, 150, oneCPU),
			jobs: "1.h sim ann chem at 95 ran 30 waited 25 select=1:ncpus=1\n2.h sim ann chem at 110 ran 20 waited 0 select=1:ncpus=1", machine: "n1:ncpus=1",
		},
		"a reservation's job, and a clock that was set back": {
			log:  ended("1.h", 100, 100, 110, "queue=R7 "+oneCPU) + ended("2.h", 100, 120, 115, oneCPU),
			jobs: "1.h sim ann chem at 100 ran 10 waited 0 select=1:ncpus=1", machine: "n1:ncpus=1", dropped: "ended before it started (1)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := readAccounting(t, test.log)
			equal(t, "jobs", jobsOf(w), test.jobs)
			equal(t, "machine", machineOf(w), test.machine)
			equal(t, "dropped", w.Dropped.String(), test.dropped)
			metrics := replay(t, w, sim.Setup{}).Metrics()
			equal(t, "jobs that ran on the inferred machine", metrics.Jobs, len(w.Jobs))
			equal(t, "jobs with a recorded wait", metrics.Recorded.Jobs, len(w.Jobs))
		})
	}
}

func TestAFolderIsItsDays(t *testing.T) {
	folder := t.TempDir()
	_, err := sim.ReadAccounting(folder)
	refused(t, err, "no file named YYYYMMDD")
	for name, text := range map[string]string{
		"20270103.gz": gzipped(t, strings.Replace(ended("1.h", 100, 100, 200, oneCPU), ";E;", ";R;", 1)),
		"20270104":    ended("1.h", 100, 230, 250, oneCPU),
		"README":      "no log",
	} {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	for _, paths := range [][]string{{folder}, {filepath.Join(folder, "20270104"), filepath.Join(folder, "20270103.gz")}} {
		w, err := sim.ReadAccounting(paths...)
		must(t, err)
		equal(t, "jobs", jobsOf(w), "1.h sim ann chem at 200 ran 20 waited 30 select=1:ncpus=1")
	}
}

func TestBadAccountingNamesTheLineAndTheFix(t *testing.T) {
	good := ended("1.h", 100, 100, 110, oneCPU)
	for text, want := range map[string]string{
		stamped(1, "Q;1.h;queue=workq"):                            "no job ends in",
		good + swfLine:                                             "log:2: \"1 0 0 5",
		good + good[:60]:                                           "log:2: the E record has no end=",
		strings.Replace(good, "end=110", "end=soon", 1):            `log:1: end is "soon": write the seconds since 1970`,
		strings.Replace(good, "n1:ncpus=1", "n1:mem=x", 1):         "correct mem=x",
		ended("1.h", 1, 1, 2, "exec_host=a/x"):                     "write HOST/INDEX",
		ended("1.h", 1, 1, 2, oneCPU+" Resource_List.walltime=1h"): `Resource_List.walltime is "1h": write HH:MM:SS`,
	} {
		_, err := sim.ReadAccounting(write(t, "log", text))
		refused(t, err, want)
	}
}

func FuzzAccounting(f *testing.F) {
	f.Add(stamped(110, "z;1.h;") + ended("1.h", 100, 100, 130, `account="a b" `+oneCPU) + ended("2[1].h", 100, 100, 130, "exec_host=a/0+b/1-3 Resource_List.pmem=1gb"))
	f.Fuzz(func(t *testing.T, text string) {
		if w, err := sim.ReadAccounting(write(t, "log", text)); err == nil {
			checkWorkload(t, w)
		}
	})
}
