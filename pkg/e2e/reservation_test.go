package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/mail/mailtest"
)

// fromNow is a time as pbs_rsub takes it.
func fromNow(d time.Duration) string { return time.Now().UTC().Add(d).Format("200601021504.05") }

// reserve returns the id and the queue of a reservation that must be confirmed.
func (c *cluster) reserve(args ...string) (id, queue string) {
	c.t.Helper()
	id, word, _ := strings.Cut(c.run("pbs_rsub", append([]string{"-I", "1"}, args...)...), " ")
	equal(c.t, "the decision", word, "CONFIRMED\n")
	return id, strings.TrimSuffix(id, ".head")
}

func (c *cluster) awaitReservation(id, text string) {
	c.t.Helper()
	c.eventually(id+" shows "+text, func() bool {
		got := c.try("pbs_rstat", "-f", id)
		return strings.Contains(got.stdout+got.stderr, text)
	})
}

func TestAReservationFromRequestToEnd(t *testing.T) {
	c := startCluster(t)
	mailer, inbox := mailtest.Sendmail(t, "true")
	c.qmgr("set server mailer = " + mailer)
	id, queue := c.reserve("-R", fromNow(time.Hour), "-D", "1:00:00", "-l", "select=1:ncpus=3", "-N", "demo", "-m", "bce")
	contains(t, "pbs_rstat -f", c.run("pbs_rstat", "-f", queue), "Resv ID: "+id+"\nReserve_Name = demo\n", "reserve_state = RESV_CONFIRMED\nreserve_substate = 2\n",
		"reserve_duration = 3600\nqueue = "+queue, "Resource_List.walltime = 01:00:00\n", "resv_nodes = (node1:ncpus=3)\n")
	table := regexp.MustCompile(`^Resv ID    Queue    User     State {13}Start / Duration / End {14}\n-{69}\n` + id + ` +` + queue + ` +\S+ +CO    .{17} / 3600 / .{17}\n$`)
	if got := c.run("pbs_rstat"); !table.MatchString(got) {
		t.Errorf("pbs_rstat printed\n%s", got)
	}
	contains(t, "qstat -Q", c.run("qstat", "-Q"), queue+" ")
	equal(t, "the queue is in a dump", strings.Contains(c.run("qmgr", "-c", "print server\nprint queue @default"), queue), false)
	c.refuses(156, "pbs_ralter or pbs_rdel", "qmgr", "-c", "delete queue "+queue)

	denied := c.try("pbs_rsub", "-I", "-5", "-R", fromNow(90*time.Minute), "-D", "600", "-l", "ncpus=2")
	equal(t, "the status of a denial", denied.status, 0)
	contains(t, "a denial", denied.stdout+denied.stderr, ".head DENIED\n", "ncpus (R: 2 A: 1 T: 4); reservation "+id, "the earliest start that would fit is")

	inside, left := c.sh("echo $PBS_QUEUE > inside; sleep 600", "-q", queue, "-l", "ncpus=3"), c.sh("true", "-q", queue)
	long := c.sh("true", "-l", "ncpus=2,walltime=3:00:00")
	c.finish(c.sh("true", "-l", "ncpus=1,walltime=10"), 0)
	c.eventually("the jobs say why they wait", func() bool {
		return strings.Contains(c.job(inside)["comment"], "waiting for its reservation "+id) && strings.Contains(c.job(long)["comment"], "would run into reservation "+id)
	})

	// It begins by the clock alone, after a restart.
	equal(t, "pbs_ralter", c.run("pbs_ralter", "-R", fromNow(4*time.Second), queue), "pbs_ralter: "+id+" ALTER REQUESTED\n")
	c.stop()
	c.start()
	c.awaitFile("inside", queue)
	contains(t, "pbsnodes", c.run("pbsnodes", "node1"), "resv = "+id, "resv_enable = True")
	c.kill("server1")
	c.awaitReservation(id, "RESV_RUNNING")
	equal(t, "the outside job", c.job(long)["job_state"], "Q")
	c.run("pbs_ralter", "-E", fromNow(4*time.Second), id)
	contains(t, "the killed job", c.await(inside, "F")["comment"], "reservation "+id+" has ended")
	c.await(left, "F")
	c.finish(long, 0)
	c.awaitReservation(id, "pbs_rstat: Unknown Reservation Id "+id)
	equal(t, "the status of pbs_rstat", c.try("pbs_rstat", id).status, 0)
	c.refuses(236, "pbs_rdel: Unknown Reservation Id "+id+"\n", "pbs_rdel", queue)
	c.refuses(170, "Unknown queue", "qsub", "-q", queue, "--", "/bin/true")

	records := c.adminRecords("K;" + id)
	for kind, want := range map[string]string{"U": "requestor=" + c.user + "@", "Y": " nodes=(node1:ncpus=3)", "B": "name=demo queue=" + queue, "F": " duration="} {
		contains(t, "record "+kind, strings.Join(records[kind+";"+id], "\n"), want)
	}
	equal(t, "beginnings on record", len(records["B;"+id]), 1)
	c.eventually("mail tells of the end", func() bool {
		return slices.ContainsFunc(inbox(), func(mail string) bool {
			return strings.Contains(mail, "Subject: PBS RESERVATION "+id) && strings.Contains(mail, "Reservation terminated")
		})
	})
}

func TestStandingAndMaintenanceReservations(t *testing.T) {
	c := startCluster(t, "--nodes", "2")
	standing := []string{"-R", fromNow(0), "-D", "1800", "-l", "ncpus=2", "-r", "FREQ=DAILY;COUNT=3"}
	c.refuses(2, "pbs_rsub error: a valid PBS_TZID timezone environment variable is required.", "pbs_rsub", standing...)
	c.with("PBS_TZID=Nowhere").refuses(238, "no time zone", "pbs_rsub", standing...)
	c.refuses(238, "Bad time specification(s)", "pbs_rsub", "-R", fromNow(-time.Hour), "-D", "2:00:00")
	c.refuses(2, "illegal -D value", "pbs_rsub", "-R", "1200", "-D", "soon")
	id, queue := c.with("PBS_TZID=Asia/Tokyo").reserve(standing...)
	contains(t, "pbs_rstat -F", c.run("pbs_rstat", "-F", id), "Resv ID: S", "reserve_index = 1\nreserve_count = 3\n", "(node1:ncpus=2)")

	maintenance := c.try("pbs_rsub", "-R", fromNow(0), "-D", "600", "--hosts", "node1")
	contains(t, "pbs_rsub --hosts", maintenance.stdout+maintenance.stderr, ".head CONFIRMED\n", id+" has moved")
	contains(t, "pbsnodes", c.run("pbsnodes", "node1"), "state = resv-exclusive")
	running, queued := c.sh("sleep 600", "-q", queue), c.sh("true", "-h", "-q", queue)
	contains(t, "the job's node", c.await(running, "R")["exec_host"], "node2")
	c.run("pbs_ralter", "-E", fromNow(4*time.Second), id)
	c.await(running, "F")
	c.awaitReservation(id, "reserve_index = 2")
	equal(t, "the job that had not started", c.job(queued)["job_state"], "H")
	c.run("pbs_rdel", id, strings.Fields(maintenance.stdout)[0])
	c.await(queued, "F")
	equal(t, "what is left", c.run("pbs_rstat", "-B"), "")

	t.Run("an ordinary user", func(t *testing.T) {
		user, other := c.in(t).as("daemon"), c.in(t).as("bin")
		user.refuses(188, "resv_user_horizon", "pbs_rsub", "-R", fromNow(0), "-D", "8760:00:00", "-l", "select=2:ncpus=4")
		own, _, _ := strings.Cut(user.run("pbs_rsub", "-R", fromNow(0), "-D", "600"), ".head UNCONFIRMED")
		other.refuses(159, "does not admit bin", "qsub", "-q", own, "--", "/bin/true")
		other.refuses(159, "Unauthorized Request", "pbs_rdel", own)
		user.run("pbs_ralter", "-U", "bin", own)
		other.finish(other.sh("true", "-q", own), 0)
	})
}
