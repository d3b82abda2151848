package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// burst submits jobs from several clients until it is stopped. Each job notes
// its run in one shared file, and exits with a status of its own.
type burst struct {
	*cluster
	stopped atomic.Bool
	clients sync.WaitGroup

	mu sync.Mutex
	// accepted maps the id that each successful qsub printed to its token.
	accepted map[string]int
	tokens   int
}

func startBurst(c *cluster) *burst {
	b := &burst{cluster: c, accepted: map[string]int{}}
	for range 3 {
		b.clients.Go(func() {
			for !b.stopped.Load() {
				b.submitOne()
			}
		})
	}
	c.t.Cleanup(b.end)
	return b
}

func statusFor(token int) int { return token % 100 }

func (b *burst) submitOne() {
	b.mu.Lock()
	b.tokens++
	token := b.tokens
	b.mu.Unlock()
	code := fmt.Sprintf("echo %d $PBS_JOBID >> %s/runs; sleep 0.0%d; exit %d", token, b.work, token%10, statusFor(token))
	got := b.try("qsub", "-o", "/dev/null", "-e", "/dev/null", "--", "/bin/sh", "-c", code)
	if got.status != 0 {
		b.t.Errorf("qsub did not ride through the restart: %+v", got)
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	id := strings.TrimSpace(got.stdout)
	if earlier, reused := b.accepted[id]; reused {
		b.t.Errorf("submissions %d and %d both got the id %s", earlier, token, id)
	}
	b.accepted[id] = token
}

// advance waits until some more jobs have been accepted.
func (b *burst) advance(jobs int) {
	count := func() int {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.accepted)
	}
	goal := count() + jobs
	b.eventually("more jobs are accepted", func() bool { return count() >= goal })
}

func (b *burst) end() {
	b.stopped.Store(true)
	b.clients.Wait()
}

// verify checks that the accepted jobs, and no others, ran once each.
func (b *burst) verify() {
	b.eventually("the queue is empty", func() bool { return b.run("qstat") == "" })
	var want []string
	for id, token := range b.accepted {
		want = append(want, fmt.Sprintf("%d %s", token, id))
	}
	got := strings.Split(strings.TrimSpace(b.read("runs")), "\n")
	slices.Sort(want)
	if slices.Sort(got); !slices.Equal(got, want) {
		b.t.Errorf("the runs were\n%q\nbut qsub accepted\n%q", got, want)
	}
	recorded := 0
	for record := range strings.SplitSeq(b.run("qstat", "-xfw"), "Job Id: ") {
		id, _, _ := strings.Cut(record, "\n")
		if token, ours := b.accepted[id]; ours {
			recorded++
			contains(b.t, id, record, "Exit_status = "+strconv.Itoa(statusFor(token))+"\n", "run_count = 1\n")
		}
	}
	equal(b.t, "jobs in history", recorded, len(b.accepted))
	nodes := b.run("pbsnodes", "-a")
	equal(b.t, "nodes with no CPU booked", strings.Count(nodes, "resources_assigned.ncpus = 0\n"), strings.Count(nodes, "Mom = "))
}

func TestKillingDaemonsLosesNothingAndRepeatsNothing(t *testing.T) {
	for name, victims := range map[string][]string{
		"server":    slices.Repeat([]string{"server1"}, 10),
		"scheduler": slices.Repeat([]string{"sched1"}, 10),
		"mom":       slices.Repeat([]string{"mom1"}, 10),
		"in turn":   {"server1", "mom1", "sched1", "mom2", "server1", "sched1", "mom1", "server1", "mom2", "sched1"},
	} {
		t.Run(name, func(t *testing.T) {
			c := startCluster(t, "--nodes", "2")
			through := c.sh("echo start; " + until("go") + "; echo end; exit 42")
			c.await(through, "R")
			b := startBurst(c)
			for round, victim := range victims {
				b.advance(3 + round)
				c.kill(victim)
			}
			b.advance(5)
			b.end()
			c.touch("go")
			b.verify()
			c.finish(through, 42)
			equal(t, "the output of the job that ran through it all", c.read("STDIN.o"+number(through)), "start\nend\n")
		})
	}
}

func TestJobsOutliveTheWholeCluster(t *testing.T) {
	c := startCluster(t, "--ncpus", "2")
	ends := c.sh("echo $$ > pid; " + until("go") + "; exit 5")
	goesOn := c.sh(until("later") + "; exit 6")
	waits, held := c.sh("exit 7", "-l", "ncpus=2"), c.sh("exit 8", "-h")
	c.awaitFile("pid", "\n")
	c.await(goesOn, "R")
	c.stop()
	c.refuses(255, "cannot connect to server head", "qstat")

	c.touch("go")
	c.eventually("the job has ended", func() bool { return !exists("/proc/" + strings.TrimSpace(c.read("pid"))) })
	// Without its flags, a cluster comes back as it was.
	c.local.flags = []string{"local", "--dir", c.dir}
	c.start()
	c.finish(ends, 5)
	equal(t, "states", c.job(goesOn)["job_state"]+c.job(waits)["job_state"]+c.job(held)["job_state"], "RQH")
	c.touch("later")
	c.run("qrls", held)
	c.finish(goesOn, 6)
	c.finish(waits, 7)
	c.finish(held, 8)
	equal(t, "the next id", c.sh("true"), "4.head")
}

func TestABlockingQsubRidesThroughARestart(t *testing.T) {
	c := startCluster(t)
	done := make(chan result)
	go func() {
		done <- c.try("qsub", "-W", "block=true", "--", "/bin/sh", "-c", "cd "+c.work+"; echo > began; "+until("go")+"; exit 9")
	}()
	c.awaitFile("began", "\n")
	c.kill("server1")
	c.touch("go")
	equal(t, "qsub", <-done, result{stdout: "0.head\n", status: 9})
}
