//go:build clients

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// sumOfSquares is what every client computes: 1² + 2² + ... + 100².
const sumOfSquares = 100 * 101 * 201 / 6

// realClientReport is what a program of testdata/clients prints.
type realClientReport struct {
	Version string
	Sum     int
	// Jobs are the ids of the jobs that did the work.
	Jobs []string
	// States are what the client made of its polls, in its own words.
	States []string
	Logs   []string
}

// condaProgram is the path of a program that scripts/install-clients.sh installed.
func condaProgram(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(os.Getenv("PEERBATCH_CLIENTS"), "conda", "bin", name)
	if !filepath.IsAbs(path) || !exists(path) {
		t.Fatalf("%s is not installed: run these tests with make test-clients", name)
	}
	return path
}

// startRealClientCluster has the clients' programs in its work folder. Its
// defaults are untouched, so jobs run in a login shell as they do at a site.
func startRealClientCluster(t *testing.T, flags ...string) *cluster {
	t.Helper()
	c := startCluster(t, flags...)
	must(t, os.CopyFS(c.work, os.DirFS("testdata/clients")))
	return c.with("USER="+c.user, "LANG=C.UTF-8")
}

// runRealClient runs a client to its successful end. Clients log to stderr.
func (c *cluster) runRealClient(program string, args ...string) string {
	c.t.Helper()
	got := c.with("PATH="+binDir+":"+filepath.Dir(program)+":/usr/bin:/bin").try(program, args...)
	if got.status != 0 {
		c.t.Fatalf("%s %q: exit status %d\n%s%s\n%s", program, args, got.status, got.stdout, got.stderr, c.run("qstat", "-xft"))
	}
	return got.stdout
}

// sumSquaresWith runs a program of testdata/clients, and checks its sum and
// how many jobs it took.
func (c *cluster) sumSquaresWith(jobs int, interpreter string, args ...string) (report realClientReport) {
	c.t.Helper()
	output := c.runRealClient(condaProgram(c.t, interpreter), args...)
	if err := json.Unmarshal([]byte(output), &report); err != nil || len(report.Jobs) != jobs {
		c.t.Fatalf("want a report of %d jobs (%v):\n%s", jobs, err, output)
	}
	c.t.Log("version", report.Version)
	equal(c.t, "the sum", report.Sum, sumOfSquares)
	return report
}

// ranAs waits until a job has ended, and checks that it ran once with those attributes.
func (c *cluster) ranAs(id string, want attributes) attributes {
	c.t.Helper()
	job := c.await(id, "FX")
	equal(c.t, id+" run_count", job["run_count"], "1")
	contains(c.t, id+" exec_vnode", job["exec_vnode"], "node1")
	for name, value := range want {
		equal(c.t, id+" "+name, job[name], value)
	}
	return job
}

func TestRealClientDask(t *testing.T) {
	c := startRealClientCluster(t)
	report := c.sumSquaresWith(2, "python", "dask_squares.py")
	for _, id := range report.Jobs {
		c.ranAs(id, attributes{"Job_Name": "dask-worker", "Account_Name": "physics", "Resource_List.walltime": "00:10:00"})
		contains(t, "the log of "+id, c.read("logs/"+id+".ER"), "Registered to")
	}
	c.lists("qstat -x", report.Jobs...)
}

func TestRealClientParsl(t *testing.T) {
	t.Parallel()
	for _, provider := range []string{"PBSProProvider", "TorqueProvider"} {
		t.Run(provider, func(t *testing.T) {
			c := startRealClientCluster(t)
			report := c.sumSquaresWith(1, "python", "parsl_squares.py", provider)
			equal(t, "the polled states", strings.Join(report.States, " "), "RUNNING HELD COMPLETED")
			c.ranAs(report.Jobs[0], attributes{"Account_Name": "physics", "Resource_List.ncpus": "1"})
			c.lists("qstat")
		})
	}
}

func TestRealClientSnakemake(t *testing.T) {
	const snakemake = "/usr/bin/snakemake"
	c := startRealClientCluster(t)
	t.Log("version", strings.TrimSpace(c.runRealClient(snakemake, "--version")))
	c.runRealClient(snakemake, "--jobs", "2", "--cluster", "qsub -V -l nodes=1:ppn={threads}")
	equal(t, "the sum", c.read("sum.txt"), fmt.Sprintln(sumOfSquares))
	for output, ncpus := range map[string]string{"squares1.txt": "1", "squares2.txt": "1", "sum.txt": "2"} {
		job := c.ranAs(c.read(output+".job"), attributes{"Exit_status": "0", "Resource_List.ncpus": ncpus})
		contains(t, "the job's name", job["Job_Name"], "snakejob.")
	}
	equal(t, "jobs in the history", len(tableRows(c.run("qstat", "-x"))), 3)
}

func TestRealClientBatchtools(t *testing.T) {
	c := startRealClientCluster(t, "--ncpus", "2")
	report := c.sumSquaresWith(4, "Rscript", "batchtools_squares.R")
	equal(t, "the polled states", strings.Join(report.States, " "), "running running queued queued")
	array := strings.Replace(report.Jobs[0], "[1]", "[]", 1)
	for i, id := range report.Jobs {
		equal(t, "the task's job", id, subjobOf(array, i+1))
		c.ranAs(id, attributes{"Exit_status": "0"})
		contains(t, "the log of "+id, report.Logs[i], fmt.Sprintf("task %d ran in %s", i+1, id))
	}
	c.finish(array, 0)
	c.lists("qstat -x", array)
}
