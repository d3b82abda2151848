package store

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func editState(t *testing.T, f *fixture, edit func(*bbolt.Tx) error) error {
	file, err := bbolt.Open(f.statePath(), 0o600, nil)
	must(t, err)
	defer file.Close()
	return file.Update(edit)
}

func replaceInFile(path, old, text string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, bytes.ReplaceAll(content, []byte(old), []byte(text)), 0o600)
}

func TestDamageIsReportedWithTheWayToRebuild(t *testing.T) {
	const moveAway, recovery = "Move it away and start again", "pbsserver recover"
	for name, test := range map[string]struct {
		damage func(*fixture) error
		want   string
	}{
		"no log":          {func(f *fixture) error { return os.Remove(f.logPath()) }, recovery},
		"an empty log":    {func(f *fixture) error { return os.Truncate(f.logPath(), 0) }, recovery},
		"a short log":     {func(f *fixture) error { return os.Truncate(f.logPath(), 8192) }, recovery},
		"a changed entry": {func(f *fixture) error { return replaceInFile(f.logPath(), "script 1", "script 7") }, recovery},
		"no snapshot":     {func(f *fixture) error { return os.RemoveAll(filepath.Join(f.Store.dir, snapshotsDir)) }, recovery},
		"a short state":   {func(f *fixture) error { return os.Truncate(f.statePath(), 12288) }, moveAway},
		"a changed job":   {func(f *fixture) error { return replaceInFile(f.statePath(), "alice", "mallo") }, moveAway},
		"a lost job": {func(f *fixture) error {
			return editState(t, f, func(tx *bbolt.Tx) error { return tx.Bucket(jobsBucket).Delete(jobKey(pbs.JobID{Seq: 2})) })
		}, moveAway},
		"a later format": {func(f *fixture) error {
			return editState(t, f, func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(versionKey, numberKey(99)) })
		}, "it has format 99"},
	} {
		t.Run(name, func(t *testing.T) {
			f := create(t)
			f.work(1)
			whole := f.everything()
			must(t, f.Close())
			must(t, test.damage(f))
			if _, err := Open(f.options); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Fatalf("got %v, want %q", err, test.want)
			}
			switch test.want {
			case moveAway:
				must(t, os.Remove(f.statePath()))
				f = open(t, f.dir)
				if got := f.everything(); got != whole {
					t.Errorf("rebuilt\n%s\nfrom\n%s", got, whole)
				}
				must(t, f.Close())
			case recovery:
				must(t, os.RemoveAll(f.logPath()))
				if founded, err := Recover(f.options, func(View) error { return nil }); err != nil || founded.Jobs != 3 || !founded.WithoutLog {
					t.Errorf("recovered %+v, %v", founded, err)
				}
			}
		})
	}
}

// Whatever page is hit, the state is refused or comes back whole.
func TestScrambledPagesAreNeverHalfLoaded(t *testing.T) {
	f := create(t)
	for round := range 20 {
		f.submit("", fmt.Sprint("script ", round), nil)
	}
	live := func(f *fixture) (jobs int) {
		f.Read(func(v View) { jobs = v.Records() })
		return jobs
	}
	must(t, f.Close())
	random, refused := rand.New(rand.NewPCG(1, 2)), 0
	for _, name := range []string{stateFile, logFile} {
		for page := int64(2); page < 14; page++ {
			dir := t.TempDir()
			must(t, os.CopyFS(dir, os.DirFS(f.dir)))
			file, err := os.OpenFile(filepath.Join(dir, dataDir, name), os.O_WRONLY, 0)
			must(t, err)
			noise := make([]byte, 4096)
			for i := range noise {
				noise[i] = byte(random.Uint32())
			}
			_, err = file.WriteAt(noise, page*4096)
			must(t, err)
			must(t, file.Close())
			s, err := Open(optionsFor(dir))
			if err != nil {
				if refused++; !strings.Contains(err.Error(), name+" is damaged") {
					t.Errorf("page %d of %s: %v", page, name, err)
				}
				continue
			}
			if jobs := live(&fixture{Store: s}); jobs != 20 {
				t.Errorf("page %d of %s: %d jobs were loaded", page, name, jobs)
			}
			_ = s.Close() // the page may be one that only a write finds damaged
		}
	}
	if refused == 0 {
		t.Error("no page in use was hit")
	}
}

func TestCompactionShrinksTheFilesAndKeepsEverything(t *testing.T) {
	f := create(t)
	f.work(1)
	for round := range 40 {
		big := f.submit("", strings.Repeat(fmt.Sprint(round), 1<<16), nil)
		f.do(&state.Command{Caller: statetest.Alice, Act: &pbs.Action{Jobs: []pbs.Ref{big.Ref()}, Hold: new(pbs.UserHold)}})
		_, err := f.flush()
		must(t, err)
	}
	var all []pbs.Ref
	for seq := range uint64(40) {
		all = append(all, pbs.JobID{Seq: 4 + seq}.Ref())
	}
	f.do(&state.Command{Caller: statetest.Alice, Act: &pbs.Action{Jobs: all, Delete: &pbs.DeleteAction{Forget: true}}})
	size := func() int64 {
		info, err := os.Stat(f.statePath())
		must(t, err)
		return info.Size()
	}
	before := size()
	must(t, f.Compact())
	if after := size(); after > before/10 {
		t.Errorf("the state file went from %d to %d bytes", before, after)
	}
	f.work(2)
	want := f.everything()
	must(t, f.Close())
	f = open(t, f.dir)
	defer f.Close()
	if got := f.everything(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestEachRestoreOfACopyIsAnEpochOfItsOwn(t *testing.T) {
	f := create(t)
	defer f.Close()
	f.work(1)
	var copied bytes.Buffer
	must(t, f.CopyState(func(_ int64, content io.WriterTo) error {
		_, err := content.WriteTo(&copied)
		return err
	}))
	dir := t.TempDir()
	founded, err := Restore(optionsFor(dir), f.Epoch(), &copied, func(View) error { return nil })
	must(t, err)
	restored := open(t, dir)
	defer restored.Close()
	if id := restored.submit("", "", nil); restored.Epoch() <= f.Epoch() || founded.Jobs != 3 || id.Seq != founded.NextJobNumber || id.Seq < 1_000_004 {
		t.Errorf("epoch %d after %d, %+v, and the next job is %s", restored.Epoch(), f.Epoch(), founded, id)
	}
}

func TestRecoveryNeedsNoEntryThatTheSnapshotCovers(t *testing.T) {
	f := create(t)
	f.submit("", "", nil)
	applied, _ := f.Progress()
	must(t, f.node.AddNonvoter("absent/key", "absent:1", 0, 0).Error())
	must(t, f.CatchUp(t.Context()))
	must(t, f.node.Snapshot().Error())
	f.submit("", "", nil)
	// A server that is sent a snapshot has no earlier entries.
	must(t, f.log.DeleteRange(0, applied+1))
	must(t, f.Close())
	must(t, os.Remove(f.statePath()))
	founded, err := Recover(optionsFor(f.dir), func(View) error { return nil })
	if err != nil || founded.Jobs != 2 {
		t.Errorf("recovered %d jobs: %v", founded.Jobs, err)
	}
}
