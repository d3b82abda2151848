package faults

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// addLongCable joins two bridges by a cable that delays every frame, each way.
// It relays between two TAP devices, since not every kernel has netem.
func addLongCable(t *testing.T, one, other string, delay time.Duration) {
	near, far := openTap(t, one), openTap(t, other)
	go relay(near, far, delay)
	go relay(far, near, delay)
}

func openTap(t *testing.T, bridge string) *os.File {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must(t, err)
	request, err := unix.NewIfreq("to-" + bridge)
	must(t, err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	must(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	tap := os.NewFile(uintptr(fd), request.Name())
	t.Cleanup(func() { must(t, tap.Close()) })
	must(t, configure(exec.Command("ip", "-batch", "-"), fmt.Sprintf("link set dev %s up master %s\n", request.Name(), bridge)))
	return tap
}

// relay ends when its source is closed.
func relay(from, to *os.File, delay time.Duration) {
	const longestFrame, mostFrames = 2048, 1 << 16
	type frame struct {
		bytes []byte
		due   time.Time
	}
	cable := make(chan frame, mostFrames)
	defer close(cable)
	go func() {
		for f := range cable {
			time.Sleep(time.Until(f.due))
			_, _ = to.Write(f.bytes) // a cable may lose a frame
		}
	}()
	for {
		bytes := make([]byte, longestFrame)
		size, err := from.Read(bytes)
		if err != nil {
			return
		}
		cable <- frame{bytes[:size], time.Now().Add(delay)}
	}
}

// ownMounts starts a process that holds a mount namespace, in which each of the
// folders is a new and empty file system. It returns the process's folder in /proc.
func ownMounts(t *testing.T, folders ...string) string {
	const script = `for folder; do mount -t tmpfs -o mode=1777 tmpfs "$folder" || exit; done; echo; exec sleep infinity`
	holder := exec.CommandContext(t.Context(), "unshare", append([]string{"--mount", "sh", "-c", script, "holder"}, folders...)...)
	holder.Stderr, holder.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ready, err := holder.StdoutPipe()
	must(t, err)
	must(t, holder.Start())
	t.Cleanup(func() { _ = holder.Wait() }) // it was killed
	_, err = ready.Read(make([]byte, 1))
	must(t, err)
	return fmt.Sprint("/proc/", holder.Process.Pid)
}
