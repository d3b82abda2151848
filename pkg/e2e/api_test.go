package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// socket is that of the daemon which the cluster's commands use.
func (c *cluster) socket() (path string) {
	for _, variable := range c.env {
		if file, found := strings.CutPrefix(variable, "PBS_CONF_FILE="); found {
			path = filepath.Join(filepath.Dir(file), "pbs.sock")
		}
	}
	return path
}

// request calls the API as curl would.
func (c *cluster) request(method, path, id, body string) (int, string) {
	c.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return api.Dial(ctx, c.socket())
	}}}
	request, err := http.NewRequestWithContext(c.t.Context(), method, "http://pbs"+path, strings.NewReader(body))
	must(c.t, err)
	request.Header.Set(api.RequestIDHeader, id)
	response, err := client.Do(request)
	must(c.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(c.t, err)
	return response.StatusCode, strings.TrimSpace(string(answer))
}

func TestTheAPI(t *testing.T) {
	c := startCluster(t)
	submission := `{"workdir": "` + c.work + `", "program": ["/bin/echo", "hello"], "hold": true}`
	_, first := c.request("POST", "/v1/jobs", "once", submission)
	equal(t, "the answer", first, `{"id":"0.head"}`)
	c.kill("server1")
	c.run("qrls", "0")
	_, again := c.request("POST", "/v1/jobs", "once", submission)
	equal(t, "the answer to the same request after a crash", again, first)
	c.finish("0", 0)

	var job pbs.JobStatus
	_, record := c.request("GET", "/v1/jobs/0", "", "")
	must(t, json.Unmarshal([]byte(record), &job))
	equal(t, "the owner", job.Spec.Owner, c.user)

	for body, want := range map[string]string{
		`{"workdir": "/", "owner": "bin"}`:                                      `unknown field \"owner\"`,
		`{"workdir": "relative"}`:                                               "absolute path",
		`{"workdir": "/", "settings": [{"name": "Job_Owner", "value": "bin"}]}`: "Job_Owner",
		`{"workdir": `: "unexpected EOF",
	} {
		status, answer := c.request("POST", "/v1/jobs", "", body)
		equal(t, body, status, http.StatusBadRequest)
		contains(t, body, answer, want)
	}
	status, _ := c.request("GET", "/v1/jobs/1", "", "")
	equal(t, "the status of a job that was never made", status, http.StatusNotFound)
}

func TestOnlyTheOwnerAndManagersSeeWhatAJobCarries(t *testing.T) {
	c := startCluster(t)
	owner, other := c.as("daemon"), c.as("bin")
	job := owner.with("TOKEN=sesame").sh("echo hush", "-h", "-V", "-v", "KEY=opensesame")
	for _, viewer := range []*cluster{owner, c} {
		contains(t, viewer.user+"'s listing", viewer.run("qstat", "-fw", job), "TOKEN=sesame", "KEY=opensesame", "hush")
	}
	c.qmgr("set server operators = bin@*")
	for _, format := range [][]string{{"-fw"}, {"-f", "-F", "json"}} {
		if listing := other.run("qstat", append(format, job)...); strings.Contains(listing, "sesame") || strings.Contains(listing, "hush") {
			t.Errorf("an operator sees\n%s", listing)
		}
	}
	other.refuses(1, "Permission denied", "/bin/cat", filepath.Join(c.dir, "server1", "data", "state.db"))

	c.qmgr("unset server operators", "set server query_other_jobs = False")
	equal(t, "another user's listing", other.run("qstat"), "")
	other.refuses(159, "Unauthorized Request", "qstat", job)

	// Nobody else can pose as a scheduler or a node.
	impostor := other.command("pbssched", "--dir", filepath.Join(c.dir, "server1"))
	log, err := os.Create(filepath.Join(c.work, "impostor"))
	must(t, err)
	defer log.Close()
	impostor.Stderr = log
	must(t, impostor.Start())
	c.awaitFile("impostor", "Unauthorized Request")
	must(t, impostor.Process.Kill())
	_ = impostor.Wait() // it was killed
}

func TestLocalRefusesWhatCannotWork(t *testing.T) {
	c := startCluster(t)
	fresh := filepath.Join(c.work, "fresh")
	c.refuses(1, "running in "+c.dir+" already", "pbsserver", "local", "--dir", c.dir)
	c.refuses(1, "--mem lots", "pbsserver", "local", "--dir", fresh, "--mem", "lots")
	c.refuses(1, `--name "a b"`, "pbsserver", "local", "--dir", fresh, "--name", "a b")
	equal(t, "a refused start made its folder", exists(fresh), false)
	contains(t, "the status", c.run("pbsserver", "status", "--json"), `"leader": "server1"`, `"nodes_up": 1`)

	c.stop()
	c.refuses(1, "is called head", "pbsserver", "local", "--dir", c.dir, "--name", "other")
	must(t, os.WriteFile(filepath.Join(c.dir, "server1", "data", "state.db"), []byte(strings.Repeat("rubbish ", 9999)), 0o600))
	c.refuses(1, "state.db", "pbsserver", "local", "--dir", c.dir)
}
