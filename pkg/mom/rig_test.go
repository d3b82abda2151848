package mom

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/mom/journal"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const patience = 90 * time.Second

// TestMain lets the test binary stand in for pbsmom.
func TestMain(m *testing.M) {
	if path := os.Getenv(pagerVariable); path != "" {
		panic(pageThrough(path))
	}
	if os.Getenv("ACT_AS_PBSMOM") != "" || os.Args[len(os.Args)-1] == launch.LimitCommand {
		os.Exit(cli.Run(Command(), os.Args[1:]))
	}
	os.Exit(m.Run())
}

// rig is a real mom, and a server that says what the test tells it to. It
// reaches the corners of the protocol that commands cannot.
type rig struct {
	*testing.T
	work, dir string
	program   string // the mom's executable, if not this one
	settings  conf.Mom
	mom       *exec.Cmd
	sessions  chan *api.Stream[api.ToNode, api.FromNode]
	session   *api.Stream[api.ToNode, api.FromNode]
	sampled   map[pbs.RunID]pbs.Usage
	results   map[pbs.RunID]pbs.Result
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{T: t, sampled: map[pbs.RunID]pbs.Usage{}, work: t.TempDir(), sessions: make(chan *api.Stream[api.ToNode, api.FromNode], 10)}
	r.dir = r.path("mom")
	authority, err := trust.NewAuthority("head")
	r.must(err)
	r.enrol(authority, r.dir, "node1", pbs.ComputeHost)
	listener, err := link.Listen(t.Context(), "127.0.0.1:0", r.enrol(authority, r.path("server"), "server1", pbs.ServerHost).ServerConfig())
	r.must(err)
	r.settings = conf.Mom{Servers: []string{listener.Addr().String()}, Scratch: r.work}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if session, err := api.AcceptSession[api.ToNode, api.FromNode](w, request); err == nil {
				session.Send(api.ToNode{Welcome: &api.Welcome{}})
				r.sessions <- session
			}
		}))
	}()
	t.Cleanup(func() {
		r.killMom()
		_ = listener.Close()
		pid := r.supervisor()
		log := r.read("mom/supervisor.log") + r.read("log")
		if t.Failed() || strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic:") {
			t.Error(log)
		}
		r.eventually("the folder is removed", func() bool { return os.RemoveAll(r.dir) == nil })
		r.eventually("the supervisor is gone", func() bool { return !alive(pid) })
	})
	return r
}

func (r *rig) enrol(authority *trust.Authority, dir, name string, role pbs.HostRole) *trust.Identity {
	key := trust.NewKey()
	certificate, err := authority.Issue(name, role, key.Public().(ed25519.PublicKey), time.Hour)
	r.must(errors.Join(err, os.Mkdir(dir, 0o700), trust.SaveIdentity(dir, key, certificate, authority.Certificate.Raw)))
	identity, err := trust.LoadIdentity(dir)
	r.must(err)
	return identity
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.work, name) }

func (r *rig) read(name string) string {
	content, _ := os.ReadFile(r.path(name))
	return string(content)
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for began := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > patience {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) pid(name string) (pid int) {
	r.Helper()
	r.eventually(name+" holds a pid", func() bool { pid, _ = strconv.Atoi(strings.TrimSpace(r.read(name))); return pid != 0 })
	return pid
}

func (r *rig) supervisor() int {
	pid, _ := strconv.Atoi(strings.TrimSpace(r.read("mom/supervisor.pid")))
	return pid
}

func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func (r *rig) command() *exec.Cmd {
	r.must(r.settings.Write(r.dir))
	cmd := exec.Command(cmp.Or(r.program, os.Args[0]), "--dir", r.dir)
	cmd.Env = append(os.Environ(), "ACT_AS_PBSMOM=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

func (r *rig) startMom() *api.Hello {
	r.Helper()
	log, err := os.OpenFile(r.path("log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	r.must(err)
	defer log.Close()
	r.mom = r.command()
	r.mom.Stderr = log
	r.must(r.mom.Start())
	return r.hello()
}

func (r *rig) killMom() {
	if r.mom != nil {
		_ = r.mom.Process.Signal(syscall.SIGKILL) // it may have exited
		_ = r.mom.Wait()
	}
}

func (r *rig) hello() *api.Hello {
	r.Helper()
	select {
	case r.session = <-r.sessions:
	case <-time.After(patience):
		r.Fatal("the mom did not connect")
	}
	r.Cleanup(r.session.Close)
	r.results = map[pbs.RunID]pbs.Result{}
	for {
		if hello := r.receive().Hello; hello != nil {
			return hello
		}
	}
}

func (r *rig) receive() api.FromNode {
	r.Helper()
	defer time.AfterFunc(patience, r.session.Close).Stop()
	message, err := r.session.Receive()
	r.must(err)
	for _, result := range message.Results {
		r.results[result.Run] = result
	}
	for _, sample := range message.Samples {
		r.sampled[sample.Run] = sample.Usage
	}
	return message
}

func (r *rig) expect(id pbs.RunID, status int) pbs.Result {
	r.Helper()
	for r.results[id].Run != id {
		r.receive()
	}
	if r.results[id].Status != status {
		r.Errorf("got %+v, want status %d", r.results[id], status)
	}
	return r.results[id]
}

func (r *rig) deliver(delivery api.Delivery) (problem string) {
	r.Helper()
	r.session.Send(api.ToNode{Delivery: &delivery})
	for {
		if answer := r.receive().Delivered; answer != nil && answer.ID == delivery.ID {
			return answer.Problem
		}
	}
}

// order runs shell commands in the work folder. Output goes to job.oRUN and job.eRUN.
func (r *rig) order(control api.Control, commands string) api.ToNode {
	spec := &pbs.Spec{
		Name: "job", Owner: strconv.Itoa(os.Getuid()), WorkDir: pbs.Text(r.work), InitDir: pbs.Text(r.work),
		Program: []pbs.Text{"/bin/sh", "-c", pbs.Text(commands)}, Request: new(pbs.Request), Root: os.Getuid() == 0,
	}
	job := &pbs.Job{ID: pbs.JobID{Seq: uint64(control.Run)}, Spec: spec, Run: &pbs.Run{ID: control.Run}}
	return api.ToNode{Start: &api.Start{Server: "head", Job: job, Control: control}}
}

func (r *rig) start(id pbs.RunID, commands string) {
	r.session.Send(r.order(api.Control{Run: id}, commands))
}

// crash kills both daemons, and lets edit change each record as if they had
// died at another moment.
func (r *rig) crash(edit func(id uint64, record map[string]any)) {
	r.Helper()
	pid := r.supervisor()
	r.killMom()
	r.must(syscall.Kill(pid, syscall.SIGKILL))
	r.eventually("the supervisor is dead", func() bool {
		lock, err := supervisor.TakeLock(r.path("mom/supervisor.lock"))
		if err == nil {
			lock.Release()
		}
		return err == nil
	})
	notes, err := journal.Open(r.path("mom/journal"))
	r.must(err)
	for id, value := range notes.Entries() {
		var record map[string]any
		decoder := json.NewDecoder(strings.NewReader(string(value)))
		decoder.UseNumber()
		r.must(decoder.Decode(&record))
		edit(id, record)
		value, err = json.Marshal(record)
		r.must(err)
		r.must(notes.Put(id, value))
	}
	r.must(notes.Close())
}
