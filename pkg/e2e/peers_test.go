package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// awaitCPUs waits until gossip tells the cluster that a site has that many.
func (c *cluster) awaitCPUs(name string, cpus int64) {
	c.t.Helper()
	c.awaitSite(name, fmt.Sprint("is heard to have CPUs: ", cpus), func(s api.PeerStatus) bool { return s.Hint != nil && s.Hint.CPUs == cpus })
}

func (c *cluster) setCPUs(cpus int) {
	c.t.Helper()
	c.qmgr(fmt.Sprint("set node node1 resources_available.ncpus = ", cpus))
}

func (c *cluster) site(name string) api.PeerStatus {
	c.t.Helper()
	sites := c.peers().Sites
	at := slices.IndexFunc(sites, func(s api.PeerStatus) bool { return s.Name == name })
	if at < 0 {
		c.t.Fatalf("%s is not among %v", name, sites)
	}
	return sites[at]
}

func TestOneInvitationLeadsToAllSitesAndGrantsNothing(t *testing.T) {
	sites := startSites(t, site{name: "north", flags: []string{"--servers", "3"}}, site{name: "hub"}, site{name: "south"})
	north, hub, south := sites[0], sites[1], sites[2]
	north.join(hub)
	south.join(hub)
	north.awaitCPUs("south", 4)
	south.awaitCPUs("north", 4)
	equal(t, "the inviter's standing", south.site("hub").Standing, pbs.PeerJoined)
	equal(t, "the joiner's standing", hub.site("south").Standing, pbs.PeerInvited)
	equal(t, "a third site's standing", south.site("north").Standing, pbs.PeerKnown)

	north.qmgr("set queue workq peer_export = True", "set server scheduling = False")
	north.sh("true")
	south.awaitSite("north", "has a waiting job", func(s api.PeerStatus) bool { return s.Hint != nil && s.Hint.WaitingJobs == 1 })

	south.eventually("north is recorded", func() bool { return south.try("qmgr", "-c", "list peer north").status == 0 })
	south.refuses(pbs.ErrUnauthorized.ExitStatus(), "not approved", "pbsserver", "peer", "drain", "north")
	south.refuses(pbs.ErrBadValue.ExitStatus(), "no site named north has the fingerprint", "pbsserver", "peer", "approve", "north", hub.peers().Self.Fingerprint)
	contains(t, "one side's approval", south.run("pbsserver", "peer", "approve", "north", north.peers().Self.Fingerprint), "north has not approved south")
	north.run("pbsserver", "peer", "approve", "south", south.peers().Self.Fingerprint)
	south.awaitLink("north")

	south.qmgr("set peer north users = 'ann:daemon,bob:bin', queue = workq, max_share = 50")
	south.run("pbsserver", "peer", "drain", "north")
	contains(t, "print peer", south.run("qmgr", "-c", "print peer north"), "set peer north users += bob:bin\n", "set peer north drained = True\n")
	contains(t, "peer list", south.run("pbsserver", "peer", "list"), "north  approved,drained  up")
	south.run("pbsserver", "peer", "resume", "north")

	// A leader that freezes closes no connection.
	north.qmgr("set peer south users = " + south.user + ":nobody")
	frozen := north.pid(north.status().Leader)
	must(t, syscall.Kill(frozen, syscall.SIGSTOP))
	thaw := sync.OnceFunc(func() { must(t, syscall.Kill(frozen, syscall.SIGCONT)) })
	defer thaw()
	south.eventually("north's next leader answers", func() bool { return south.try("qstat", "-B", "north").status == 0 })
	thaw()

	// The two find each other again without the site that brought them together.
	hub.stop()
	south.stop()
	north.kill(north.status().Leader)
	north.setCPUs(5)
	south.start()
	south.awaitCPUs("north", 5)
	south.setCPUs(6)
	north.awaitCPUs("south", 6)
	north.awaitLink("south")
	south.awaitLink("north")
	contains(t, "list peer", south.run("qmgr", "-c", "list peer north"), "users = ann:daemon,bob:bin", "max_share = 50")
}

func TestInvitationsWorkOnceAndNamesStayUnique(t *testing.T) {
	sites := startSites(t, site{name: "east"}, site{name: "west"}, site{name: "West"})
	east, west, namesake := sites[0], sites[1], sites[2]
	brief := east.invitation("--lifetime", "1s")
	expired := time.Now().Add(time.Second)
	token := east.invitation()
	east.refuses(pbs.ErrBadValue.ExitStatus(), "this cluster made the token", "pbsserver", "peer", "join", token)
	west.refuses(1, "is for another cluster", "pbsmom", "join", token, "--dir", t.TempDir())
	west.refuses(pbs.ErrBadValue.ExitStatus(), "is for a host", "pbsserver", "peer", "join", east.run("pbsserver", "token"))
	time.Sleep(time.Until(expired))
	west.refuses(pbs.ErrUnauthorized.ExitStatus(), "has expired", "pbsserver", "peer", "join", brief)
	equal(t, "sites after refusals", len(east.peers().Sites)+len(west.peers().Sites), 0)

	contains(t, "join", west.run("pbsserver", "peer", "join", token), "east is a peer")
	west.qmgr("set peer east users = ann:daemon")
	west.run("pbsserver", "peer", "join", token)
	contains(t, "rights after joining twice", west.run("qmgr", "-c", "list peer east"), "ann:daemon")

	spare, err := link.FreeLoopbackAddress()
	must(t, err)
	east.qmgr("set server peer_addresses = '" + spare + "," + east.peers().Self.Addresses[0] + "'")
	west.awaitSite("east", "has told its new address", func(s api.PeerStatus) bool { return slices.Contains(s.Addresses, spare) })

	namesake.refuses(pbs.ErrUnauthorized.ExitStatus(), "was used", "pbsserver", "peer", "join", token)
	namesake.refuses(pbs.ErrInvalidRequest.ExitStatus(), "both clusters are named", "pbsserver", "peer", "join", west.invitation())
	second := east.invitation()
	namesake.refuses(pbs.ErrInvalidRequest.ExitStatus(), "has another peer named west", "pbsserver", "peer", "join", second)

	east.qmgr("set peer west users = ann:daemon")
	east.run("pbsserver", "peer", "remove", "west")
	west.awaitSite("east", "has shut it out", func(s api.PeerStatus) bool { return !s.Linked })
	west.refuses(pbs.ErrUnauthorized.ExitStatus(), "was used", "pbsserver", "peer", "join", token)
	namesake.run("pbsserver", "peer", "join", second)
	equal(t, "the rights that a namesake inherits", east.run("qmgr", "-c", "print peer West users"), "")
	equal(t, "the key of that name", east.site("West").Fingerprint, namesake.peers().Self.Fingerprint)
}

func TestFederationsMergeAndANewKeyShutsARemovedSiteOut(t *testing.T) {
	sites := startSites(t, site{name: "a"}, site{name: "b"}, site{name: "c"}, site{name: "d"})
	a, b, c, d := sites[0], sites[1], sites[2], sites[3]
	b.join(a)
	d.join(c)
	c.join(b)
	a.awaitCPUs("d", 4)
	d.awaitCPUs("a", 4)

	old := a.peers().KeyMade
	c.run("pbsserver", "peer", "remove", "d")
	c.run("pbsserver", "peer", "rotate")
	a.eventually("the new key has come by way of b", func() bool { return a.peers().KeyMade != old })
	// Each round would have reached d, had it been listening.
	for cpus := 5; cpus <= 7; cpus++ {
		a.setCPUs(cpus)
		c.awaitCPUs("a", int64(cpus))
	}
	equal(t, "the removed site's key", d.peers().KeyMade, old)
	if hint := d.site("a").Hint; hint != nil && hint.CPUs != 4 {
		t.Errorf("the removed site has heard that a has %d CPUs", hint.CPUs)
	}

	c.run("pbsserver", "peer", "approve", "d", d.peers().Self.Fingerprint)
	d.awaitCPUs("a", 7)
}

func TestAMappedUserSeesAPeersLoadAndOnlyTheirOwnJobs(t *testing.T) {
	sites := federation(t, site{name: "home"}, site{name: "away"})
	home, away := sites[0], sites[1]
	mapped, unmapped := home.as("bin"), home.as("daemon")
	away.qmgr("set peer home users = bin:daemon", "set server managers = daemon", "set queue workq acl_users = confidential")
	own := away.as("daemon").with("TOKEN=confidential").sh("true", "-h", "-N", "mine", "-v", "TOKEN")
	away.as("bin").sh("true", "-h", "-N", "confidential")

	views := [][]string{{"qstat", "-f", "@away"}, {"qstat", "-a", "workq@away"}, {"qstat", "-Qf", "@away"}, {"qstat", "-Bf", "away"}, {"pbsnodes", "-a", "-s", "away"}}
	for at, shows := range []string{"Job Id: " + own, "\naway:", "total_jobs = 2", "Server: away", "resources_available.ncpus = 4"} {
		program, args := views[at][0], views[at][1:]
		shown := mapped.run(program, args...)
		if contains(t, fmt.Sprint(views[at]), shown, shows); strings.Contains(shown, "confidential") || strings.Contains(shown, "managers") {
			t.Errorf("%v shows too much:\n%s", views[at], shown)
		}
		unmapped.refuses(pbs.ErrUnauthorized.ExitStatus(), "has no account for user daemon", program, args...)
	}
	home.refuses(pbs.ErrUnauthorized.ExitStatus(), "only the operators of away", "pbsnodes", "-o", "-s", "away", "node1")
}

func TestAPeerComesBackFromRemovalAndFromABackupAtAnotherAddress(t *testing.T) {
	l := startLender(t, "daemon:daemon")
	id := l.user.sh(until("go") + "; exit 3")
	l.user.await(id, "R")
	guest := strings.TrimSpace(l.b.run("qselect", "-s", "R"))
	l.b.run("pbsserver", "peer", "remove", "--force", "a")
	l.a.touch("go")
	l.b.finish(guest, 3)
	equal(t, "the state at home while it is shut out", l.user.job(id)["job_state"], "R")
	l.b.run("pbsserver", "peer", "approve", "a", l.a.peers().Self.Fingerprint)
	equal(t, "run_count", l.user.finish(id, 3)["run_count"], "1")

	l.b.qmgr("set peer a users = daemon:daemon")
	backup, folder := filepath.Join(l.b.work, "backup"), filepath.Join(l.b.dir, "server1")
	l.b.run("pbsserver", "backup", backup)
	l.b.stop()
	l.a.run("pbsserver", "peer", "rotate")
	address, err := link.FreeLoopbackAddress()
	must(t, errors.Join(err, os.RemoveAll(folder)))
	l.b.run("pbsserver", "restore", backup, "--dir", folder, "--name", "server1", "--address", address)
	l.b.start()
	l.b.setCPUs(5)
	l.a.awaitCPUs("b", 5)
	equal(t, "where the next job ran", l.user.finish(l.user.sh("true"), 0)["exec_server"], "b")
	l.a.awaitLink("b")
	l.a.touch("unblock")
	l.user.finish(l.blocker, 0)
}
