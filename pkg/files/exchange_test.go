package files

import (
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// submitHost serves an exchange in a home with a file that no job may touch.
// The returned wire is the node's end, and hangUp waits for the helper.
func submitHost(t *testing.T) (home string, node *wire, hangUp func()) {
	home = t.TempDir()
	must(t, os.MkdirAll(home+"/results/tree", 0o700))
	must(t, os.WriteFile(home+"/secret", []byte("mine"), 0o600))
	must(t, os.WriteFile(home+"/out", []byte("first run\n"), 0o600))
	must(t, os.Symlink(home, home+"/results/tree/home"))
	must(t, os.Symlink("../secret", home+"/results/linked.dat"))
	order := Order{Home: pbs.Text(home), Errand: &api.Errand{Exchange: &api.Exchange{
		Outputs: map[pbs.Stream]pbs.Text{pbs.Stdout: api.HomeMark + "/out"}, Append: true,
		StageOut: map[int]pbs.Staging{0: {Exec: "tree", Storage: api.HomeMark + "/results"}, 1: {Exec: "*.dat", Storage: api.HomeMark + "/results"}},
	}}}
	here, there := net.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		defer there.Close()
		order.serveExchange(newWire(there))
	}()
	return home, newWire(here), func() { _ = here.Close(); <-served }
}

// snapshot has the content of each file, and the target of each link.
func snapshot(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if target, linkErr := os.Readlink(path); linkErr == nil {
			found[strings.TrimPrefix(path, dir)] = "-> " + target
		} else if content, readErr := os.ReadFile(path); readErr == nil && !entry.IsDir() {
			found[strings.TrimPrefix(path, dir)] = string(content)
		}
		return err
	}))
	return found
}

func (w *wire) offer(a ask, entries ...entry) error {
	if _, err := w.ask(a); err != nil {
		return err
	}
	for _, e := range entries {
		_, _ = w.send(message{Entry: &e}), w.sendContent(strings.NewReader("evil"), e.Size)
	}
	_ = w.send(message{})
	_, err := w.answer()
	return err
}

func TestANodeReachesOnlyItsJobsPaths(t *testing.T) {
	dir := func(name pbs.Text) entry { return entry{Name: name, Mode: fs.ModeDir | 0o700} }
	file := func(name pbs.Text) entry { return entry{Name: name, Mode: 0o600, Size: 4} }
	link := func(name, to pbs.Text) entry { return entry{Name: name, Mode: fs.ModeSymlink, Link: to} }
	tree := ask{StageOut: new(0), Name: "tree"}
	for name, test := range map[string]struct {
		ask     ask
		entries []entry
	}{
		"a stream that is not offered":     {ask{Output: pbs.Stderr}, []entry{file(".")}},
		"a stage-out that is not offered":  {ask{StageOut: new(2), Name: "x"}, []entry{file(".")}},
		"a stage-in that is not offered":   {ask{StageIn: new(0)}, nil},
		"a name beside the pattern":        {ask{StageOut: new(1), Name: "x.sh"}, []entry{file(".")}},
		"a hidden name for a wildcard":     {ask{StageOut: new(1), Name: ".x.dat"}, []entry{file(".")}},
		"a path for a name":                {ask{StageOut: new(1), Name: "../x.dat"}, []entry{file(".")}},
		"a link at the top":                {ask{StageOut: new(1), Name: "x.dat"}, []entry{link(".", "tree")}},
		"an entry above the top":           {tree, []entry{dir("."), file("../beside")}},
		"an absolute entry":                {tree, []entry{dir("."), file("/beside")}},
		"a file below an old link":         {tree, []entry{dir("."), file("home/secret")}},
		"a folder in place of an old link": {tree, []entry{dir("."), dir("home"), file("home/secret")}},
		"an absolute link":                 {tree, []entry{dir("."), link("a", "/")}},
		"a link above the top":             {tree, []entry{dir("."), link("a", "../beside")}},
		"a link that climbs later":         {tree, []entry{dir("."), link("a", "b/../..")}},
		"a link through an old link":       {tree, []entry{dir("."), link("a", "home/secret")}},
		"a device":                         {tree, []entry{dir("."), {Name: "a", Mode: fs.ModeDevice}}},
	} {
		t.Run(name, func(t *testing.T) {
			home, node, hangUp := submitHost(t)
			before := snapshot(t, home)
			err := node.offer(test.ask, test.entries...)
			hangUp()
			if after := snapshot(t, home); err == nil || !maps.Equal(before, after) {
				t.Errorf("got error %v, and %v", err, after)
			}
		})
	}
}

func TestAStoredFileReplacesALinkAndLosesSetuid(t *testing.T) {
	home, node, hangUp := submitHost(t)
	must(t, node.offer(ask{StageOut: new(1), Name: "linked.dat"}, entry{Name: ".", Mode: fs.ModeSetuid | 0o750, Size: 4}))
	hangUp()
	info, err := os.Lstat(home + "/results/linked.dat")
	must(t, err)
	if got := snapshot(t, home); got["/secret"] != "mine" || got["/results/linked.dat"] != "evil" || info.Mode() != 0o750 {
		t.Errorf("got %v with mode %v", got, info.Mode())
	}
}

func TestATransferThatIsCutOffLeavesNothingBehind(t *testing.T) {
	for _, a := range []ask{{Output: pbs.Stdout}, {StageOut: new(1), Name: "x.dat"}} {
		home, node, hangUp := submitHost(t)
		before := snapshot(t, home)
		_, err := node.ask(a)
		must(t, err)
		must(t, node.send(message{Entry: &entry{Name: ".", Mode: 0o600, Size: 3 * pieceBytes}}))
		must(t, node.write(make([]byte, 2*pieceBytes)))
		hangUp()
		if after := snapshot(t, home); !maps.Equal(before, after) {
			t.Errorf("%+v left %.40v", a, after)
		}
	}
}

func TestAFileThatIsItsOwnStorageIsNotSpent(t *testing.T) {
	home, node, hangUp := submitHost(t)
	defer hangUp()
	parcel, own, other := Parcel(t.TempDir()), home+"/results/own.dat", t.TempDir()+"/other.dat"
	must(t, os.WriteFile(own, []byte("42"), 0o600))
	must(t, os.WriteFile(other, []byte("43"), 0o600))
	must(t, parcel.AddStaged(1, []string{own, other}))
	items, err := parcel.items()
	must(t, err)
	for i, want := range []string{"", other} {
		if spent, err := node.deliver(items[i], items); err != nil || spent != want {
			t.Errorf("got %q and %v, want %q", spent, err, want)
		}
	}
	if got := snapshot(t, home); got["/results/own.dat"] != "42" || got["/results/other.dat"] != "43" {
		t.Errorf("got %v", got)
	}
}
