package mom

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// pagerVariable makes the test binary read random pages of that file for ever.
	pagerVariable = "PAGE_THROUGH"
	workingSet    = 56 << 20
)

func pageThrough(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	data, err := unix.Mmap(int(file.Fd()), 0, workingSet, unix.PROT_READ, unix.MAP_SHARED)
	if err = errors.Join(err, unix.Madvise(data, unix.MADV_RANDOM)); err != nil {
		return err
	}
	for data[rand.IntN(workingSet)] == 0 {
		continue
	}
	return errors.New("the file has changed")
}

func TestAThrashingNodeAsksToShedAJob(t *testing.T) {
	inBothModes(t, func(r *rig) { r.settings.Mem = "96mb" }, func(r *rig, grouped bool) {
		var disk unix.Statfs_t
		if r.must(unix.Statfs(r.work, &disk)); !grouped || disk.Type == unix.TMPFS_MAGIC {
			r.Skip("this needs cgroups, and files on a disk")
		}
		for id := pbs.RunID(1); id <= 2; id++ {
			// A hole is paged like data, and is in nobody's cache yet.
			name := fmt.Sprint("data", id)
			r.must(errors.Join(os.WriteFile(r.path(name), nil, 0o600), os.Truncate(r.path(name), workingSet)))
			r.start(id, fmt.Sprintf("%s=%s exec ./first", pagerVariable, name))
		}
		await := func(thrashing bool, shed int) {
			r.eventually(fmt.Sprintf("the node sheds %d", shed), func() bool {
				said := r.receive().Condition
				return said != nil && said.Thrashing == thrashing && said.Shed == shed
			})
		}
		if await(true, 1); len(r.results) > 0 {
			r.Errorf("jobs have ended: %+v", r.results)
		}
		r.stop(2)
		await(false, 0)
	})
}
