package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
)

const (
	// farDelay is on every frame to and from the far site, so a round trip takes twice that.
	farDelay = 100 * ms
	// The jobs of homeUser run at the other sites as guestUser. Every Linux has both.
	homeUser, guestUser = "daemon", "bin"
)

// federation is three sites that share no file system and no network
// namespace. Jobs are submitted at home, and the other two pull them.
type federation struct{ home, near, far *cluster }

func (f federation) sites() []*cluster { return []*cluster{f.home, f.near, f.far} }

// workDir has the same path at every site, and other contents.
func workDir(dir string) string { return filepath.Join(dir, "work") }

// startFederation sets the sites up as their admins would, with one invitation for each.
func startFederation(t *testing.T, dir string, home, near, far shape) federation {
	home.name, near.name, far.name = "home", "near", "far"
	home.bridge, near.bridge, far.bridge = mainBridge, mainBridge, "distant"
	addBridge(t, mainBridge)
	addBridge(t, far.bridge)
	addLongCable(t, mainBridge, far.bridge, farDelay)
	shapes := []shape{home, near, far}
	for _, folder := range []string{"logs", "scratch", "work", home.name, near.name, far.name} {
		must(t, os.Mkdir(filepath.Join(dir, folder), 0o755))
	}
	var sites []*cluster
	for number, s := range shapes {
		hidden := []string{workDir(dir), filepath.Join(dir, "scratch")}
		for _, other := range slices.Delete(slices.Clone(shapes), number, number+1) {
			hidden = append(hidden, filepath.Join(dir, other.name))
		}
		s.firstAddress, s.mounts = 20*number, ownMounts(t, hidden...)
		sites = append(sites, startCluster(t, dir, s))
	}
	f := federation{sites[0], sites[1], sites[2]}
	f.home.login.run("qmgr", "-c", "set queue workq peer_export = True")
	for _, host := range sites[1:] {
		host.login.run("pbsserver", "peer", "join", strings.TrimSpace(f.home.login.run("pbsserver", "peer", "invite")))
		host.login.run("qmgr", "-c", "set peer home users = "+homeUser+":"+guestUser)
	}
	must(t, f.awaitWhole())
	return f
}

// linked reports whether a site has its link to home, or home to all.
func (c *cluster) linked() bool {
	var peers api.Peers
	return c.login.decode(&peers, "pbsserver", "peer", "list", "--json") == nil &&
		!slices.ContainsFunc(peers.Sites, func(site api.PeerStatus) bool { return !site.Linked && (c.name == "home" || site.Name == "home") })
}

// awaitWhole waits for the links, and until gossip tells each site of both others.
func (f federation) awaitWhole() (err error) {
	for _, site := range f.sites() {
		err = errors.Join(err, site.await(site.name+" is linked, and hears of all", func() bool {
			var peers api.Peers
			return site.linked() && site.login.decode(&peers, "pbsserver", "peer", "list", "--json") == nil &&
				len(peers.Sites) == 2 && peers.Sites[0].Hint != nil && peers.Sites[1].Hint != nil
		}))
	}
	return err
}

// outputs is the lines of all files in the site's work folder.
func (c *cluster) outputs() (lines []string, err error) {
	folder := filepath.Join(c.mounts, "root", workDir(c.dir))
	files, err := os.ReadDir(folder)
	for _, file := range files {
		content, readErr := os.ReadFile(filepath.Join(folder, file.Name()))
		if err = errors.Join(err, readErr); len(content) > 0 {
			lines = append(lines, strings.Split(strings.TrimSuffix(string(content), "\n"), "\n")...)
		}
	}
	return lines, err
}

// The length of each subjob in seconds, and how many there are for each CPU.
const (
	secondsVariable = "PEERBATCH_SUBJOB_SECONDS"
	roundsVariable  = "PEERBATCH_ROUNDS"
)

// It logs how long the array took, which make bench-federation shows.
func TestAnArraySpreadsOverThreeSites(t *testing.T) {
	skipUnlessAsked(t)
	dir := isolate(t, func() string { return binDir })
	if dir == "" {
		return
	}
	const nodes = 2
	f := startFederation(t, dir, shape{servers: 3, nodes: nodes}, shape{servers: 1, nodes: nodes}, shape{servers: 1, nodes: nodes})
	began := time.Now()
	if f.home.login.runAs(homeUser, "qstat", "-B", "far"); time.Since(began) < 2*farDelay {
		t.Fatalf("the far site answered in %s, so its link has no delay", time.Since(began))
	}

	seconds, rounds := int(setting(t, secondsVariable, 2)), int(setting(t, roundsVariable, 3))
	subjobs := rounds * len(f.sites()) * nodes * nodeCPUs
	script := fmt.Sprintf(`sleep %d; echo "$PBS_ARRAY_INDEX $(id -un) $PBS_CONF_FILE"`, seconds)
	began = time.Now()
	id := f.home.login.runAs(homeUser, "qsub", "-J", fmt.Sprint("1-", subjobs), "-W", "peer=True", "-j", "oe", "--", "/bin/sh", "-c", script)
	f.home.login.runAs(homeUser, "qstat", "--wait", strings.TrimSpace(id))
	took, ideal := time.Since(began), time.Duration(rounds*seconds)*time.Second

	lines, err := f.home.outputs()
	must(t, err)
	indices, bySite := map[int]bool{}, map[string]int{}
	for _, line := range lines {
		var index int
		var user, conf string
		_, err := fmt.Sscan(line, &index, &user, &conf)
		site := filepath.Base(filepath.Dir(filepath.Dir(conf)))
		if err != nil || indices[index] || (user == homeUser) != (site == "home") {
			t.Errorf("the output %q is garbled, repeated, or of the wrong user", line)
		}
		indices[index] = true
		bySite[site]++
	}
	if len(indices) != subjobs || len(bySite) != len(f.sites()) {
		t.Errorf("home has the output of %d of %d subjobs, which ran at %v", len(indices), subjobs, bySite)
	}
	t.Logf("%d subjobs of %d s ran at %v in %.1f s, which is %.2f times the ideal %s", subjobs, seconds, bySite, took.Seconds(), took.Seconds()/ideal.Seconds(), ideal)
}
