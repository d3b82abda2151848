package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func TestTheHookExampleSeesEveryWayIntoAQueue(t *testing.T) {
	if _, err := exec.LookPath("jq"); err != nil {
		t.Skip("the example needs jq")
	}
	c := startCluster(t)
	c.qmgr("create queue long queue_type=e,enabled=t,started=t", "set server submit_hook = "+c.example("submit-hook.sh"))
	user := c.as("daemon")
	const refusal = "refused by the site's submission hook: a job of more than 2 CPUs needs an account"
	user.refuses(32, refusal, "qsub", "-l", "ncpus=3", "--", "/bin/true")
	contains(t, "a dry run", user.run("qsub", "--dry-run", "-l", "walltime=2:00:00", "--", "/bin/true"), "queue = long", "project = daemon")

	id := user.sh(until("go"), "-h", "-N", `"},$(id)`)
	job := c.job(id)
	equal(t, "the walltime", job["Resource_List.walltime"], "01:00:00")
	equal(t, "the name", job["Job_Name"], `"},$(id)`)
	contains(t, "the trace", user.run("tracejob", id), "The submission hook set project=daemon Resource_List.walltime=01:00:00")

	user.refuses(32, "needs an account", "qalter", "-l", "ncpus=3", id)
	user.run("qalter", "-l", "ncpus=3", "-A", "acct", id)
	user.refuses(32, "needs an account", "qalter", "-A", "", id)
	user.run("qalter", "-l", "walltime=5:00:00", id)
	equal(t, "the queue after qalter", c.job(id)["queue"], "long")
	user.run("qmove", "workq", id)
	equal(t, "the queue after qmove", c.job(id)["queue"], "long")
	user.refuses(159, "use qmove", "qorder", id, user.sh("true", "-h"))
	user.run("qrls", id)
	c.await(id, "R")
	user.run("qalter", "-l", "walltime=4:00:00", id)
	equal(t, "a running job's walltime", c.job(id)["Resource_List.walltime"], "04:00:00")
	c.touch("go")
	c.finish(id, 0)
}

func TestABrokenHookRefusesTheJob(t *testing.T) {
	c := startCluster(t)
	hook := c.siteScript("hook", ". ./fate")
	c.qmgr("set server submit_hook = "+hook, "set server submit_hook_timeout = 2")
	for fate, want := range map[string]string{
		"echo secret >&2; exit 3":               "submission hook exited with status 3: tell an administrator",
		"sleep 1000":                            "submission hook timed out after 2s",
		"echo accepted":                         "printed no valid answer",
		`echo '{"rejected": "typo"}'`:           "printed no valid answer",
		`echo '{} {"reject": "late"}'`:          "printed no valid answer",
		`echo '{"queue": "nowhere"}'`:           "what the site's submission hook set cannot be applied",
		`echo '{"attributes": {"nonsense":1}}'`: "what the site's submission hook set cannot be applied",
	} {
		c.write("fate", fate)
		c.refuses(162, want, "qsub", "--", "/bin/true")
	}
	must(t, os.Chmod(hook, 0o757))
	c.refuses(162, "chmod go-w", "qsub", "--", "/bin/true")
	equal(t, "the jobs", c.run("qselect", "-x"), "")
	c.qmgr("unset server submit_hook")
	c.finish(c.sh("true"), 0)
}

func TestARepeatedRequestDoesNotRunTheHookAgain(t *testing.T) {
	curl, err := exec.LookPath("curl")
	if err != nil {
		t.Skip("this needs curl")
	}
	c := startCluster(t)
	c.qmgr("set server submit_hook = " + c.siteScript("hook", `job=$(cat); printf '%s\n' "$job" >> seen; printf %s "$job" | grep -q '"Job_Name":"bad"' && echo '{"reject": "no"}'; exit 0`))
	post := func(request, name string) string {
		body := `{"workdir": "/", "hold": true, "program": ["/bin/true"], "settings": [{"name": "Job_Name", "value": "` + name + `"}]}`
		return c.try(curl, "-sS", "--unix-socket", filepath.Join(c.dir, "pbs.sock"), "-H", "Idempotency-Key: "+request, "-d", body, "http://localhost/v1/jobs").stdout
	}
	var posts sync.WaitGroup
	for range 3 {
		posts.Go(func() { contains(t, "the answer", post("one", "good"), `.head"`) })
		posts.Go(func() { contains(t, "the answer", post("two", "bad"), "refused by") })
	}
	posts.Wait()
	post("one", "good")
	post("two", "bad")
	seen := strings.Split(strings.TrimSpace(c.read("seen")), "\n")
	equal(t, "the hook's runs", len(seen), 2)
	equal(t, "the jobs", strings.Count(c.run("qselect"), "\n"), 1)
	var in struct{ Event, User, Queue string }
	must(t, json.Unmarshal([]byte(seen[0]), &in))
	equal(t, "the input", in.Event+" "+in.User+" "+in.Queue, "submit "+c.user+" workq")
	contains(t, "another job under a refused request's id", post("two", "mended"), `.head"`)
}

func TestOnlySoManyHooksRunAtOnce(t *testing.T) {
	const most, jobs = 8, 12
	c := startCluster(t)
	hook := c.siteScript("hook", `touch "in.$$"; ls in.* | wc -l >> counts; `+until("go")+`; rm "in.$$"`)
	c.qmgr("set server submit_hook = "+hook, "set server submit_hook_timeout = 20")
	var submits sync.WaitGroup
	for range jobs {
		submits.Go(func() { c.try("qsub", "-h", "--", "/bin/true") })
	}
	c.awaitFile("counts", "8\n")
	c.run("qstat")
	c.touch("go")
	submits.Wait()
	for count := range strings.FieldsSeq(c.read("counts")) {
		if len(count) > 1 || count[0]-'0' > most {
			t.Errorf("%s hooks ran at once", count)
		}
	}
}
