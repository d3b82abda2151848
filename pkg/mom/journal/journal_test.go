package journal

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Journal {
	t.Helper()
	j, err := Open(path)
	must(t, err)
	must(t, j.Sync())
	t.Cleanup(func() { _ = j.file.Close() })
	return j
}

func TestKeepsWhatAMapWouldAndStaysSmall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j, want, random := open(t, path), map[uint64][]byte{}, rand.New(rand.NewPCG(1, 2))
	name := j.Name()
	for step := range 20_000 {
		key := random.Uint64N(50)
		if random.IntN(3) == 0 {
			delete(want, key)
			must(t, j.Delete(key))
		} else {
			want[key] = fmt.Appendf(nil, "%d %s", step, strings.Repeat("x", random.IntN(1000)))
			must(t, j.Put(key, want[key]))
		}
		if step%4999 == 0 {
			if j = open(t, path); !maps.EqualFunc(j.Entries(), want, bytes.Equal) || j.Name() != name {
				t.Fatalf("after step %d the journal differs from the map, or has another name", step)
			}
		}
	}
	info, err := os.Stat(path)
	must(t, err)
	if info.Size() != smallestFile {
		t.Errorf("the file has %d bytes", info.Size())
	}
}

func TestConcurrentSyncsAcrossCompactions(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j := open(t, path)
	var writers sync.WaitGroup
	for key := range uint64(16) {
		writers.Go(func() {
			for round := range 20 {
				if j.Put(key, bytes.Repeat([]byte{'a' + byte(round)}, 10_000)) != nil || j.Sync() != nil {
					t.Error("a write failed")
				}
			}
		})
	}
	writers.Wait()
	entries := open(t, path).Entries()
	for key := range uint64(16) {
		if !bytes.HasPrefix(entries[key], []byte("t")) {
			t.Errorf("key %d lacks its last value", key)
		}
	}
}

func TestTornTailLosesOnlyItself(t *testing.T) {
	whole, last := append(headerLine("name"), entryLine(1, []byte("one"))...), entryLine(2, []byte("two"))
	for cut := range len(last) {
		name, entries, err := parse(bytes.Join([][]byte{whole, last[:cut], make([]byte, 9)}, nil))
		if err != nil || name != "name" || len(entries) != 1 || string(entries[1]) != "one" {
			t.Errorf("cut at %d: got %q, %v, %v", cut, name, entries, err)
		}
	}
}

func TestDamageBeforeTheTailLosesTheName(t *testing.T) {
	early := append(headerLine("name"), entryLine(1, []byte("one"))...)
	for at := range early {
		content := bytes.Join([][]byte{early, entryLine(2, []byte("two")), entryLine(3, []byte("three"))}, nil)
		content[at] ^= 0x40
		if name, entries, err := parse(content); err != nil || name != "" || string(entries[3]) != "three" {
			t.Errorf("damage at %d: got %q, %v, %v", at, name, entries, err)
		}
	}
}

func TestRefusesAnotherFormat(t *testing.T) {
	if _, _, err := parse(frame([]byte(magic + " 2 name"))); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func TestRecoversFromAFailedWrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j := open(t, path)
	must(t, j.file.Close())
	if j.Put(1, []byte("one")) == nil {
		t.Fatal("a write to a closed file succeeded")
	}
	must(t, j.Sync())
	if got := open(t, path).Entries(); string(got[1]) != "one" {
		t.Errorf("got %v", got)
	}
}
