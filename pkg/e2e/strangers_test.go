package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// holds reports whether any file of the cluster has the text: its logs, its raft log or its state.
func (c *cluster) holds(text string) (found bool) {
	c.t.Helper()
	must(c.t, filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() && entry.Name() != "reserve" {
			content, _ := os.ReadFile(path) // the daemons' files come and go
			found = found || bytes.Contains(content, []byte(text))
		}
		return nil
	}))
	return found
}

func TestStrangersUnmappedUsersAndUnexportedQueuesGetNothing(t *testing.T) {
	sites := startSites(t, site{name: "home"}, site{name: "partner"}, site{name: "stranger"})
	home, partner, stranger := sites[0], sites[1], sites[2]
	mapped, unmapped := home.as("daemon"), home.as("bin")
	partner.join(home)
	stranger.join(partner)
	// The stranger is in the federation, and does all that it can on its side.
	stranger.awaitCPUs("home", 4)
	stranger.run("pbsserver", "peer", "approve", "home", home.peers().Self.Fingerprint)
	stranger.qmgr("set peer home users = *:daemon")
	partner.qmgr("set peer home users = daemon:daemon")
	home.qmgr("set node node1 state = offline", "set queue workq peer_export = True",
		"create queue private queue_type = Execution, enabled = True, started = True")

	submit := func(user *cluster, mark string, options ...string) string {
		return user.with("MARK="+mark).sh("echo "+mark, append(options, "-N", mark, "-v", "MARK", "-W", "peer=True", "-o", "/dev/null", "-e", "/dev/null")...)
	}
	kept := map[string]string{
		"ofUnmappedUser":    submit(unmapped, "ofUnmappedUser"),
		"ofUnexportedQueue": submit(mapped, "ofUnexportedQueue", "-q", "private"),
	}
	// Older jobs go first, so the others have been passed over by the time that this one has run.
	equal(t, "where a job that may leave ran", home.finish(submit(mapped, "forThePartner"), 0)["exec_server"], "partner")
	stranger.awaitSite("home", "has one exported job waiting", func(s api.PeerStatus) bool { return s.Hint != nil && s.Hint.WaitingJobs == 1 })
	equal(t, "the partner has the job that it ran", partner.holds("forThePartner"), true)
	equal(t, "the stranger has that job", stranger.holds("forThePartner"), false)
	for mark, id := range kept {
		equal(t, "the state of the job "+mark, home.job(id)["job_state"], "Q")
		equal(t, "a peer has the job "+mark, partner.holds(mark) || stranger.holds(mark), false)
	}
	stranger.as("daemon").refuses(pbs.ErrUnavailable.ExitStatus(), "home has not approved stranger", "qstat", "@home")
	partner.as("daemon").refuses(pbs.ErrUnauthorized.ExitStatus(), "has no account for user daemon", "qstat", "@home")

	// Home's approval was all that the stranger lacked.
	home.run("pbsserver", "peer", "approve", "stranger", stranger.peers().Self.Fingerprint)
	equal(t, "where the job ran once it could", home.finish(kept["ofUnmappedUser"], 0)["exec_server"], "stranger")
	if job := home.job(kept["ofUnexportedQueue"]); job["job_state"] != "Q" || strings.Contains(job["exec_host"], "@") || stranger.holds("ofUnexportedQueue") {
		t.Errorf("the job of the unexported queue has left: %v", job)
	}
}
