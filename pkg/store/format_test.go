package store

import (
	"archive/zip"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

var keepFormat = flag.Bool("keep-format", false, "add a store of the present format to testdata")

// A kept store has a server's folder, and all that could be read from it.
const keptListing = "everything"

func keepStore(t *testing.T) {
	f := create(t)
	f.work(1)
	must(t, f.Compact())
	f.work(2)
	must(t, os.WriteFile(filepath.Join(f.dir, keptListing), []byte(f.everything()), 0o600))
	must(t, f.Close())
	must(t, os.RemoveAll(f.reservePath()))
	must(t, os.MkdirAll("testdata", 0o755))
	file, err := os.OpenFile(fmt.Sprintf("testdata/format%d.zip", formatVersion), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
	must(t, err)
	defer file.Close()
	archive := zip.NewWriter(file)
	must(t, archive.AddFS(os.DirFS(f.dir)))
	must(t, archive.Close())
}

// withoutPast cuts off what a replay learns and the sample's release did not keep.
var withoutPast = regexp.MustCompile(`,\{"(histories|accounts)":.*\n`)

// A released format's file in testdata is never written again.
func TestEveryFormatOpensWhole(t *testing.T) {
	if *keepFormat {
		keepStore(t)
	}
	for version := 1; version <= formatVersion; version++ {
		kept, err := zip.OpenReader(fmt.Sprintf("testdata/format%d.zip", version))
		must(t, err)
		defer kept.Close()
		for _, fromLog := range []bool{false, true} {
			dir := t.TempDir()
			must(t, os.CopyFS(dir, kept))
			if fromLog {
				must(t, os.Remove(filepath.Join(dir, dataDir, stateFile)))
			}
			want, err := os.ReadFile(filepath.Join(dir, keptListing))
			must(t, err)
			f := open(t, dir)
			if got := withoutPast.ReplaceAllString(f.everything(), "]\n"); got != string(want) {
				t.Errorf("format %d, from the log %t: got\n%s\nwant\n%s", version, fromLog, got, want)
			}
			must(t, f.Close())
		}
	}
}
