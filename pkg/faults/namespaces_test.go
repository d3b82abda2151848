package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/e2e/programs"
)

// folderVariable is the trial's folder. It is set only inside the namespaces.
const folderVariable = "PEERBATCH_TRIAL"

// isolate repeats the test in new network, mount and process namespaces, on the
// programs that build returns. There it returns the trial's folder, and here "".
// However the test ends, the kernel then removes every process, mount and link.
func isolate(t *testing.T, build func() string) (dir string) {
	if dir := os.Getenv(folderVariable); dir != "" {
		return dir
	}
	if os.Getuid() != 0 {
		t.Fatal("only root can make the namespaces for this test")
	}
	// The shell is there to reap orphans, as the first process must.
	cmd := exec.Command("unshare", "--net", "--mount-proc", "--pid", "--kill-child", "sh", "-c", `"$@"; exit $?`, "init",
		os.Args[0], "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env = append(os.Environ(), folderVariable+"="+trialFolder(t), programs.Variable+"="+build())
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = t.Output(), t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Run())
	return ""
}

func configure(cmd *exec.Cmd, script string) error {
	cmd.Stdin = strings.NewReader(script)
	_, err := output(cmd)
	return err
}

const mainBridge = "switch"

func addBridge(t *testing.T, name string) {
	must(t, configure(exec.Command("ip", "-batch", "-"), "link add name "+name+" up type bridge\n"))
}

// plugIn gives the host a network of its own, with a cable to the bridge.
func (h *host) plugIn(number int) {
	c := h.cluster
	h.network, h.ip = h.dir+".net", fmt.Sprintf("192.0.2.%d", number)
	must(c.t, os.WriteFile(h.network, nil, 0o600))
	must(c.t, configure(exec.Command("unshare", "--net="+h.network, "true"), ""))
	must(c.t, configure(exec.Command("ip", "-batch", "-"),
		fmt.Sprintf("link add name %s up master %s type veth peer name eth0 netns %s\n", h.name, c.bridge, h.network)))
	must(c.t, configure(h.tool(c.open, "ip", "-batch", "-"),
		fmt.Sprintf("address add %s/24 dev eth0\nlink set dev eth0 up\nlink set dev lo up\n", h.ip)))
}

// ignore drops what the others send to the host, until hear is called. The
// senders get no error, as with a real partition. Each id has a table of its own.
func (h *host) ignore(id int, others ...*host) (hear func()) {
	return h.filter(id, others, "chain in { type filter hook input priority 0; ip saddr $others drop; }")
}

// shun is ignore, both ways.
func (h *host) shun(id int, others ...*host) (hear func()) {
	return h.filter(id, others, `chain in { type filter hook input priority 0; ip saddr $others drop; }
		chain out { type filter hook output priority 0; ip daddr $others drop; }`)
}

// rebuff answers the others with a reset, so their connections end with what they had sent unread.
func (h *host) rebuff(id int, others ...*host) (hear func()) {
	return h.filter(id, others, "chain in { type filter hook input priority 0; ip saddr $others meta l4proto tcp reject with tcp reset; }")
}

func (h *host) filter(id int, others []*host, chains string) (undo func()) {
	nft := func(format string, args ...any) {
		cmd := h.tool(h.cluster.open, "nft", "-f", "-")
		// It stands for the network, so a reboot of the host must not take it for one of its processes.
		cmd.Env = nil
		if err := configure(cmd, fmt.Sprintf(format, args...)); err != nil {
			h.cluster.t.Error(err)
		}
	}
	var addresses []string
	for _, other := range others {
		addresses = append(addresses, other.ip)
	}
	nft("define others = { %s }\ntable ip fault%d {\n%s\n}\n", strings.Join(addresses, ", "), id, chains)
	return func() { nft("delete table ip fault%d\n", id) }
}

const diskBytes = 128 << 20

func (h *host) mountDisk() {
	must(h.cluster.t, syscall.Mount("tmpfs", h.dir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=755", diskBytes)))
}

// fill takes all the room that is left on a server's disk.
func (h *host) fill(name string) error {
	file, err := os.OpenFile(filepath.Join(h.dir, name), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	for end, piece := info.Size(), int64(diskBytes/8); piece >= int64(os.Getpagesize()); {
		switch err := syscall.Fallocate(int(file.Fd()), 0, end, piece); err {
		case nil:
			end += piece
		case syscall.ENOSPC:
			piece /= 2
		case syscall.EINTR:
		default:
			return err
		}
	}
	return nil
}
