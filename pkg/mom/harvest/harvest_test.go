package harvest

import (
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyLastingLoadThatIsNoJobsCounts(t *testing.T) {
	for name, test := range map[string]struct {
		all, jobs []time.Duration
		want      bool
	}{
		"jobs alone":             {[]time.Duration{100, 104, 108, 112}, []time.Duration{0, 4, 8, 12}, false},
		"the owner beside jobs":  {[]time.Duration{0, 4, 8}, []time.Duration{0, 3, 6}, true},
		"one burst":              {[]time.Duration{100, 104, 104, 108}, []time.Duration{0, 0, 0, 0}, false},
		"jobs that left no heir": {[]time.Duration{0, 1, 2}, []time.Duration{90, 50, 10}, false},
	} {
		l := load{most: 0.5}
		for i := range test.all {
			l.add(reading{at: time.Unix(int64(i), 0), all: test.all[i] * time.Second, jobs: test.jobs[i] * time.Second})
		}
		if got := !l.exceeded.IsZero(); got != test.want {
			t.Errorf("%s: in use is %v", name, got)
		}
	}
}

func TestKeysCountAndOutlastARestartButSensorsDoNot(t *testing.T) {
	var ends [2]int
	must(t, unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC))
	defer unix.Close(ends[1])
	memo, now := filepath.Join(t.TempDir(), "memo"), time.Now()
	in := newInput(nil, memo, nil)
	defer in.close()
	in.open["keyboard"] = ends[0]
	for _, kind := range []uint16{unix.EV_ABS, unix.EV_SW, unix.EV_KEY} {
		events := make([]byte, 2*eventSize)
		binary.NativeEndian.PutUint16(events[eventSize+eventType:], kind)
		_, err := unix.Write(ends[1], events)
		must(t, err)
		if got := in.latest(now).Equal(now); got != (kind == unix.EV_KEY) {
			t.Errorf("an event of type %d counts: %v", kind, got)
		}
	}
	if later := newInput(nil, memo, nil); later.latest(now).IsZero() {
		t.Error("a restart forgot the key")
	}
}

func TestAJobsTerminalAndCPUTimeAreNotTheOwners(t *testing.T) {
	dir := t.TempDir()
	brand, err := proc.BrandOf(dir)
	must(t, err)
	for _, isJob := range []bool{false, true} {
		cmd := exec.Command("/bin/sh", "-c", `i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done; tty; read line`)
		if isJob {
			cmd.Env = append(os.Environ(), proc.MarkerVariable+"="+brand.Marker("run"))
		}
		terminal, err := pty.Start(cmd)
		must(t, err)
		name := make([]byte, 100)
		n, err := terminal.Read(name)
		must(t, err)
		devices := []string{string(bytes.TrimSpace(name[:n]))}
		w, err := NewWatcher(dir, conf.Site{HarvestDevices: &devices}.WithDefaults())
		must(t, err)
		if use, cpu := w.look(time.Now()), w.load.last.jobs; (use == "") != isJob || (cpu > 0) != isJob {
			t.Errorf("a job's process: %v; the sign of use is %q, and the jobs' CPU time %s", isJob, use, cpu)
		}
		must(t, terminal.Close())
		_ = cmd.Wait() // it is hung up on
	}
}
