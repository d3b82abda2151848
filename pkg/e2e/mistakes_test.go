package e2e

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

func TestOneServerAtTwoAddressesCountsOnce(t *testing.T) {
	c := startCluster(t)
	c.stop()
	_, port, err := net.SplitHostPort(freeAddress(t))
	must(t, err)
	first := c.host("first", "pbsserver", "run")
	c.run("pbsserver", "init", "--dir", first.folder, "--name", "first", "--address", "127.0.0.1:"+port)
	first.launch()
	alias, token := "localhost:"+port, first.token("--role", "server")
	c.refuses(1, "server first answers at "+alias, "pbsserver", "join", token, "--dir", filepath.Join(c.dir, "second"), "--name", "second", "--address", alias)

	// From another machine, the joining host would not have noticed.
	parsed, err := trust.ParseToken(token)
	must(t, err)
	_, _, err = link.Join(t.Context(), parsed, api.Join{Name: "second", Address: alias, Level: state.Level})
	must(t, err)
	second := first.status().Servers[1]
	equal(t, "its standing", second.Standing, pbs.Unreachable)
	contains(t, "its problem", second.Problem, "another server, first, answers")
	first.run("pbsserver", "remove", "--server", "second")
	equal(t, "terms as the leader", strings.Count(first.log(), "msg=leading"), 1)
}

func TestOnlyALoneServerMayChangeItsAddress(t *testing.T) {
	c := startCluster(t)
	second := c.joinServer("second")
	c.awaitVoters(2)
	second.signal(syscall.SIGTERM)
	must(t, conf.Server{Address: freeAddress(t)}.Write(second.folder))
	second.launch()
	equal(t, "the exit status", second.exitStatus(), 1)
	contains(t, "the log", second.log(), "but server second joined at")

	lone, moved := c.host("lone", "pbsserver", "run"), freeAddress(t)
	c.run("pbsserver", "init", "--dir", lone.folder, "--name", "lone", "--address", freeAddress(t))
	must(t, conf.Server{Address: moved}.Write(lone.folder))
	lone.launch()
	equal(t, "the address", lone.awaitVoters(1).Servers[0].Address, moved)
}

func TestACopyOfANodesFolderDoesNotStart(t *testing.T) {
	c := startCluster(t)
	c.joinNode("far").signal(syscall.SIGTERM)
	c.awaitNode("far", "down")
	moved := c.host("moved", "pbsmom")
	must(t, os.Mkdir(moved.folder, 0o755))
	for _, name := range []string{"identity.pem", "pbsmom.toml", "joined-at"} {
		c.run("/bin/cp", "-a", filepath.Join(c.dir, "far", name), moved.folder)
	}
	moved.launch()
	equal(t, "the exit status", moved.exitStatus(), 1)
	contains(t, "the log", moved.log(), "A copy would run its jobs twice")
	must(t, os.Remove(filepath.Join(moved.folder, "joined-at")))
	moved.launch()
	c.awaitNode("far", "free")
}

func TestANodeDoesNotJoinInAServersFolder(t *testing.T) {
	c := startCluster(t)
	server := c.host("server1")
	c.refuses(1, "belongs to server server1", "pbsmom", "join", c.token(), "--dir", server.folder, "--name", "server1")
	equal(t, "the folder's role", server.identity().Holder().Role, pbs.ServerHost)
}

func TestARestoreBesideARunningServerIsRefused(t *testing.T) {
	c := startCluster(t)
	second := c.joinServer("second")
	address := c.awaitVoters(2).Servers[0].Address
	backup := filepath.Join(c.work, "backup")
	c.run("pbsserver", "backup", backup)
	restored := c.host("restored", "pbsserver", "run")
	restore := []string{"restore", backup, "--dir", restored.folder, "--name", "server1", "--address", address}
	c.stop()
	c.refuses(1, "server second is running", "pbsserver", restore...)
	second.signal(syscall.SIGKILL)
	c.run("pbsserver", restore...)
	restored.launch()
	second.launch()
	equal(t, "the exit status of a server from before the restore", second.exitStatus(), 4)
}

func TestAServerThatWasNeverCalledSaysSo(t *testing.T) {
	c := startCluster(t)
	late := c.host("late", "pbsserver", "run")
	c.run("pbsserver", "join", c.token("--role", "server"), "--dir", late.folder, "--name", "late", "--address", freeAddress(t))
	c.run("pbsserver", "remove", "--server", "late")
	late.launch()
	contains(t, "its status", late.try("pbsserver", "status").stdout, "no leader has called server late")
}
