package e2e

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

func freeAddress(t *testing.T) string {
	t.Helper()
	address, err := link.FreeLoopbackAddress()
	must(t, err)
	return address
}

func (h *host) identity() *trust.Identity {
	h.t.Helper()
	identity, err := trust.LoadIdentity(h.folder)
	must(h.t, err)
	return identity
}

// claim is what a host's daemon could send to the server if it were dishonest.
type claim struct {
	request, body string
	voucher       *link.Voucher
	protocol      string
}

func vouching(user string) *link.Voucher {
	return &link.Voucher{Caller: pbs.Caller{User: user, Groups: []string{user}, Host: "elsewhere", Role: pbs.ManagerRole}, Privileged: true}
}

// send returns the status and the body of the answer, or the failure to get one.
func (c *cluster) send(config *tls.Config, sent claim) string {
	c.t.Helper()
	status := c.status()
	method, path, _ := strings.Cut(sent.request, " ")
	request, err := http.NewRequestWithContext(c.t.Context(), method, "https://"+status.Servers[0].Address+path, strings.NewReader(sent.body))
	must(c.t, err)
	request.Header.Set(api.ProtocolHeader, api.ProtocolRange())
	if sent.protocol != "" {
		request.Header.Set(api.ProtocolHeader, sent.protocol)
	}
	request.Header.Set(api.EpochHeader, strconv.FormatUint(status.Epoch, 10))
	if sent.voucher != nil {
		vouched, err := json.Marshal(sent.voucher)
		must(c.t, err)
		request.Header.Set(api.CallerHeader, string(vouched))
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}, Timeout: patience}
	response, err := client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(answer))
}

const (
	aJob       = `{"workdir": "/", "program": ["/bin/true"], "hold": true}`
	aDirective = `{"verb": "set", "object": "server", "settings": [{"name": "comment", "value": "mine"}]}`
)

func TestAHostCanDoNoMoreThanItsRole(t *testing.T) {
	c := startCluster(t)
	c.qmgr("set server managers = alice@*")
	compute, login := c.joinNode("far").identity().ClientConfig(), c.joinNode("gate", "--role", "login").identity().ClientConfig()
	secret := c.with("TOKEN=sesame").sh("true", "-h", "-V")
	for _, config := range []*tls.Config{compute, login} {
		for _, sent := range []claim{
			{request: "GET " + api.PathRaft},
			{request: "GET " + api.PathSelf},
			{request: "GET " + api.PathScheduler},
			{request: "GET " + api.PathJobs},
			{request: "GET " + api.PathScheduler, voucher: vouching("alice")},
			{request: "GET " + api.PathBackup, voucher: vouching("alice")},
			{request: "GET " + api.PathBackup, voucher: vouching("root")},
			{request: "POST " + api.PathManage, body: aDirective, voucher: vouching("alice")},
			{request: "POST " + api.PathManage, body: aDirective, voucher: vouching("root")},
			{request: "POST " + api.PathTokens, body: `{"role": "server", "lifetime": 60000}`, voucher: vouching("alice")},
			{request: "POST " + api.PathRemove, body: `{"node": "node1"}`, voucher: vouching("alice")},
			{request: "POST " + api.PathTerminate, body: `{}`, voucher: vouching("alice")},
			{request: "POST " + api.PathJobs, body: aJob, voucher: vouching("root")},
		} {
			if got := c.send(config, sent); !strings.HasPrefix(got, "403 ") {
				t.Errorf("%s for %v: %s", sent.request, sent.voucher, got)
			}
		}
		if got := c.send(config, claim{request: "GET " + api.PathJobs + "/" + number(secret), voucher: vouching("root")}); !strings.Contains(got, `"private":true`) {
			t.Errorf("root on that host sees %s", got)
		}
	}
	asAlice := claim{request: "POST " + api.PathJobs, body: aJob, voucher: vouching("alice")}
	contains(t, "a compute node's word", c.send(compute, asAlice), "403 ", "speaks only for users who have a job there")
	contains(t, "a login node's word", c.send(login, asAlice), `200 {"id":"1.head"}`)
	equal(t, "the owner", c.job("1")["Job_Owner"], "alice@gate")

	for protocol, want := range map[string]string{"0-0": "upgrade the daemon", "98-99": "upgrade the servers first", "1-99": "200 "} {
		contains(t, protocol, c.send(login, claim{request: "GET " + api.PathCluster, voucher: vouching("alice"), protocol: protocol}), want)
	}
}

func TestStrangersGetNothing(t *testing.T) {
	c := startCluster(t)
	token, err := trust.ParseToken(c.token())
	must(t, err)
	contains(t, "without a certificate", c.send(token.ClientConfig(), claim{request: "GET " + api.PathJobs, voucher: vouching("root")}), "403 ", "needs a host's certificate")

	other := c.host("other")
	c.run("pbsserver", "init", "--dir", other.folder, "--name", "server1", "--cluster", "head", "--address", freeAddress(t))
	foreign := token.ClientConfig()
	foreign.GetClientCertificate = other.identity().ClientConfig().GetClientCertificate
	if got := c.send(foreign, claim{request: "GET " + api.PathSelf}); !strings.HasPrefix(got, "Get ") {
		t.Errorf("with another cluster's certificate: %s", got)
	}

	join := func(status int, want string, token trust.Token) {
		t.Helper()
		c.refuses(status, want, "pbsmom", "join", token.String(), "--dir", filepath.Join(c.dir, "new"), "--name", "new")
	}
	guessed, unpinned, promoted := token, token, token
	guessed.Secret, unpinned.Authority, promoted.Role = "guess", trust.Fingerprint(nil), pbs.LoginHost
	join(159, "the token has expired", guessed)
	join(1, "does not belong to the cluster that made the token", unpinned)
	join(159, "the token is for a compute host", promoted)
	promoted.Role = pbs.ServerHost
	c.refuses(159, "the token is for a compute host", "pbsserver", "join", promoted.String(), "--dir", filepath.Join(c.dir, "new"), "--name", "new")
	brief, err := trust.ParseToken(c.token("--lifetime", "1s"))
	must(t, err)
	expires := time.Now().Add(time.Second)
	c.eventually("the token has expired", func() bool { return time.Now().After(expires) })
	join(159, "the token has expired", brief)
	c.run("pbsserver", "token", "--withdraw")
	join(159, "withdrawn", token)
}

func TestANodeSpeaksOnlyForItself(t *testing.T) {
	c := startCluster(t)
	job := c.sh(until("go") + "; exit 5")
	c.await(job, "R")
	for name, role := range map[string]string{"far": "compute", "gate": "login"} {
		rogue := c.joinNode(name, "--role", role)
		rogue.signal(syscall.SIGTERM)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		stream, err := api.OpenSession[api.FromNode, api.ToNode](ctx, link.Client(c.status().Servers[0].Address, rogue.identity().ClientConfig()), api.PathNode)
		cancel()
		must(t, err)
		stream.Send(api.FromNode{Hello: &api.Hello{Host: "node1", Runs: []pbs.NotedRun{{ID: 1}}}, Results: []pbs.Result{{Run: 1, Status: 99}}})
		stream.Flush()
		if role == "compute" {
			c.eventually("the node has said hello", func() bool { return strings.Contains(c.run("pbsnodes", name), "Mom = node1") })
		}
		stream.Close()
	}
	c.awaitNode("far", "down")
	c.refuses(1, "Unknown node", "pbsnodes", "gate")
	c.touch("go")
	c.finish(job, 5)
}

func TestUsersOnLoginAndComputeNodes(t *testing.T) {
	c := startCluster(t)
	gate, far := c.joinNode("gate", "--role", "login"), c.joinNode("far")
	owner, other := gate.as("daemon"), gate.as("bin")
	c.qmgr("set server managers = bin@*")
	c.run("pbsnodes", "-o", "node1")
	job := owner.with("TOKEN=sesame").sh("echo hush; qsub -h -- /bin/true > nested; "+until("go"), "-V")
	c.awaitFile("nested", "1.head")
	equal(t, "the owner of a job's job", c.job("1")["Job_Owner"], "daemon@far")
	far.as("daemon").run("qdel", "1")
	far.as("bin").refuses(159, "speaks only for users who have a job there", "qsub", "--", "/bin/true")

	for _, command := range [][]string{{"qdel", job}, {"qhold", job}, {"qsig", job}, {"qalter", "-N", "x", job}, {"qmsg", "hello", job}} {
		other.refuses(159, "Unauthorized Request", command[0], command[1:]...)
		gate.refuses(159, "Unauthorized Request", command[0], command[1:]...)
	}
	for _, viewer := range []*cluster{other, gate.cluster, far.cluster} {
		if listing := viewer.run("qstat", "-fw", job); strings.Contains(listing, "sesame") || strings.Contains(listing, "hush") {
			t.Errorf("%s sees\n%s", viewer.user, listing)
		}
	}
	other.refuses(1, "Permission denied", "/bin/cat", "STDIN.o0")
	other.refuses(1, "Permission denied", "/bin/cat", filepath.Join(gate.folder, trust.IdentityFile))
	other.refuses(175, "may not run jobs as daemon", "qsub", "-u", "daemon", "--", "/bin/true")
	other.refuses(159, "Unauthorized Request", "qmgr", "-c", "set server comment = mine")
	other.refuses(159, "needs a manager", "pbsserver", "token")
	c.as("bin").qmgr("set server comment = mine")

	// A user cannot borrow the host's certificate.
	for _, path := range []string{api.PathNode, api.PathRaft} {
		_, answer := far.request("GET", path, "", "")
		contains(t, path, answer, "for users")
	}

	gate.refuses(159, "may only look", "qsub", "--", "/bin/true")
	c.qmgr("unset server acl_roots", "set server acl_user_enable = true", "set server acl_users = daemon")
	c.refuses(175, "root may not submit jobs", "qsub", "--", "/bin/true")
	other.refuses(159, "acl_users", "qstat", "-B")
	c.touch("go")
	owner.finish(job, 0)
}

func TestARemovedNodeIsShutOutAtOnce(t *testing.T) {
	c := startCluster(t)
	c.run("pbsnodes", "-o", "node1")
	gate, far := c.joinNode("gate", "--role", "login", "--admin"), c.joinNode("far")
	job := gate.sh(until("go"))
	gate.await(job, "R")
	c.run("pbsserver", "remove", "gate")
	gate.refuses(159, "does not belong to the cluster", "qsub", "--", "/bin/true")
	c.run("pbsserver", "remove", "far")
	far.awaitLog("does not belong to the cluster")
	c.touch("go")
	c.awaitNode("far", "down")
	c.await(job, "R")

	// Joining again brings the result that it kept. The old certificate stays worthless.
	stale := far.identity().ClientConfig()
	far.signal(syscall.SIGTERM)
	c.joinNode("far")
	equal(t, "runs", c.finish(job, 0)["run_count"], "1")
	contains(t, "the old certificate", c.send(stale, claim{request: "GET " + api.PathNode}), "403 ")
}

func TestCertificatesAreRenewedWithoutARestart(t *testing.T) {
	c := startCluster(t)
	mom, pid := c.host("mom1"), c.pid("mom1")
	first := mom.identity().Holder()
	c.qmgr("set server certificate_lifetime = 12")
	var short trust.Holder
	c.eventually("the certificate is replaced", func() bool { short = mom.identity().Holder(); return short.Expires.Before(first.Expires) })
	c.eventually("that one has expired too", func() bool { return time.Now().After(short.Expires) })
	c.qmgr("unset server certificate_lifetime")
	c.eventually("a long one has come", func() bool { return time.Until(mom.identity().Holder().Expires) > time.Hour })
	c.kill("server1")
	c.finish(c.sh("exit 5"), 5)
	equal(t, "the mom's pid", c.pid("mom1"), pid)
}

func TestOneUserCannotTakeEveryConnection(t *testing.T) {
	c := startCluster(t)
	other := c.as("daemon")
	for range link.MostConnectionsPerUser {
		conn, err := api.Dial(t.Context(), filepath.Join(c.dir, "pbs.sock"))
		must(t, err)
		defer conn.Close()
		// A request that is under way, and so is not timed out.
		_, err = io.WriteString(conn, "POST /v1/jobs HTTP/1.1\r\nHost: pbs\r\nContent-Length: 10\r\n\r\n")
		must(t, err)
	}
	c.refuses(196, "which is the limit", "qstat")
	other.finish(other.sh("exit 5"), 5)
}

// A server shows its public key to whoever connects.
func TestAMembersPublicKeyIsNoToken(t *testing.T) {
	c := startCluster(t)
	token, err := trust.ParseToken(c.token("--role", "server"))
	must(t, err)
	for _, folder := range []string{"server1", "mom1"} {
		member := c.host(folder).identity().Holder()
		for _, secret := range []string{"", token.Secret} {
			request := api.Join{Secret: secret, Name: member.Name, Role: member.Role, Key: member.Key, Address: freeAddress(t)}
			body, err := json.Marshal(request)
			must(t, err)
			if got := c.send(token.ClientConfig(), claim{request: "POST " + api.PathJoin, body: string(body)}); !strings.HasPrefix(got, "403 ") {
				t.Errorf("joining as %s with the secret %q: %.60s", member.Name, secret, got)
			}
		}
	}
}
