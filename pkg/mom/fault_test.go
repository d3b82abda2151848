package mom

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// scatter starts a job whose processes each lack another of the signs that
// show where they came from.
func (r *rig) scatter(id pbs.RunID) (pids []int) {
	r.Helper()
	sleeper := func(name string) string { return "sh -c 'echo $$ > " + name + "; exec sleep 300'" }
	r.start(id, "(setsid env -i "+sleeper("bare")+" &); "+
		"(setsid prlimit --locks=unlimited "+sleeper("unlimited")+" &); "+
		"env -i prlimit --locks=unlimited "+sleeper("child")+" & "+
		"echo $TMPDIR > tmpdir; exec env -i "+sleeper("leader"))
	for _, name := range []string{"bare", "unlimited", "child", "leader"} {
		pids = append(pids, r.pid(name))
	}
	return pids
}

func TestANewJournalMeansThatNoEarlierRunIsGoing(t *testing.T) {
	neighbour := newRig(t)
	neighbour.startMom()
	bystanders := neighbour.scatter(1)
	t.Cleanup(func() {
		if slices.ContainsFunc(bystanders, func(pid int) bool { return !alive(pid) }) {
			t.Error("a process of another mom was killed")
		}
	})
	for name, test := range map[string]struct {
		lose func(*rig)
		kept []pbs.RunID
	}{
		"deleted": {lose: func(r *rig) {
			r.crash(func(uint64, map[string]any) {})
			r.must(os.Remove(r.path("mom/journal")))
		}},
		"damaged": {kept: []pbs.RunID{1}, lose: func(r *rig) {
			r.crash(func(uint64, map[string]any) {})
			r.must(os.WriteFile(r.path("mom/journal"), bytes.Replace([]byte(r.read("mom/journal")), []byte("peerbatch"), []byte("xxxxxxxxx"), 1), 0o600))
		}},
		"moved away from a living supervisor": {lose: func(r *rig) {
			r.killMom()
			r.must(os.Rename(r.dir, r.path("old")))
			r.must(os.Mkdir(r.dir, 0o700))
			r.must(os.Link(r.path("old/identity.pem"), r.path("mom/identity.pem")))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			first := r.startMom()
			r.start(1, "exit 3")
			r.expect(1, 3)
			pids := append(r.scatter(2), r.supervisor())
			test.lose(r)
			hello := r.startMom()
			if hello.Journal == first.Journal || slices.ContainsFunc(pids, alive) || !slices.Equal(runIDs(hello), test.kept) {
				t.Errorf("got %+v after %+v; of %v some live: %v", hello, first, pids, slices.ContainsFunc(pids, alive))
			}
			if test.kept != nil {
				r.expect(1, 3)
				r.eventually("TMPDIR is removed", func() bool { _, err := os.Stat(strings.TrimSpace(r.read("tmpdir"))); return err != nil })
			}
		})
	}
}

func TestALostScratchFolderIsTheNodesFault(t *testing.T) {
	r := newRig(t)
	r.must(os.Mkdir(r.path("scratch"), 0o700))
	r.settings.Scratch = r.path("scratch")
	r.startMom()
	r.must(os.Remove(r.path("scratch")))
	r.start(1, "true")
	if reason := r.expect(1, pbs.ExitRetry).Reason; !strings.Contains(reason, "TMPDIR") {
		t.Errorf("the reason is %q", reason)
	}
}
