package mail

import (
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/mail/mailtest"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func event(kind pbs.EventKind, points string, status int, users ...string) pbs.Event {
	spec := &pbs.Spec{Name: "model", Owner: "alice", Host: "login1", MailPoints: points, MailUsers: users, Request: &pbs.Request{}}
	return pbs.Event{Kind: kind, By: "alice@login2", Job: &pbs.Job{ID: pbs.JobID{Seq: 7}, Spec: spec, Run: &pbs.Run{}, End: &pbs.End{Status: &status}}}
}

// send returns what was logged. It waits for the whole queue, where Close would
// give up on a slow machine.
func send(settings pbs.Mail, events ...pbs.Event) string {
	var log strings.Builder
	sender := NewSender(slog.New(slog.NewTextHandler(&log, nil)))
	sender.Notify(&pbs.Config{Name: "head", Server: pbs.Server{Mail: settings}}, events)
	sender.closeOnce.Do(func() { close(sender.closing) })
	<-sender.done
	sender.Close()
	return log.String()
}

func contains(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func TestPoints(t *testing.T) {
	with := func(e pbs.Event, change func(*pbs.Event)) pbs.Event { change(&e); return e }
	subjob := func(e *pbs.Event) { e.Job.ID = pbs.SubjobID(7, 1) }
	unstaged := func(e *pbs.Event) { e.Job.End.StageOutFailed = true }
	for want, events := range map[bool][]pbs.Event{
		true: {
			event(pbs.EventStarted, "b", 0), event(pbs.EventEnded, "e", 0), event(pbs.EventEnded, "f", 1),
			event(pbs.EventEnded, "", pbs.ExitOverTime), event(pbs.EventEnded, "a", pbs.ExitNotStarted), event(pbs.EventAborted, "", 0),
			with(event(pbs.EventDeleted, "a", 0), func(e *pbs.Event) { e.By = "root@head" }),
			with(event(pbs.EventEnded, "ej", 0), subjob),
			with(event(pbs.EventEnded, "", 0), unstaged), with(event(pbs.EventEnded, "b", 0), unstaged),
			with(event(pbs.EventEnded, "a", 2), func(e *pbs.Event) { e.Job.Array = &pbs.Array{Broken: 1} }),
			with(event(pbs.EventRequeued, "a", pbs.ExitRetry), func(e *pbs.Event) { e.Job.RunCount = pbs.MaxRunAttempts }),
		},
		false: {
			event(pbs.EventStarted, "ae", 0), event(pbs.EventEnded, "ab", 1), event(pbs.EventEnded, "f", 0), event(pbs.EventQueued, "abe", 0),
			event(pbs.EventAborted, "n", 0), event(pbs.EventAborted, "p", 0), event(pbs.EventAborted, "be", 0),
			event(pbs.EventDeleted, "a", 0), event(pbs.EventRequeued, "abe", pbs.ExitRetry),
			with(event(pbs.EventEnded, "e", 0), subjob), with(event(pbs.EventEnded, "n", 0), unstaged),
			with(event(pbs.EventEnded, "e", 0), func(e *pbs.Event) { e.NoMail = true }),
		},
	} {
		for at, e := range events {
			if wanted(e) != want {
				t.Errorf("case %d, %s with -m %s: mail should be %v", at, e.Kind, e.Job.Spec.MailPoints, want)
			}
		}
	}
}

func TestRecipients(t *testing.T) {
	bad := []string{"-oQ/tmp", "|cmd", "/tmp/file", "a@b\nBcc: c@d", "a b@c", "a@b@c", "a@", "a..b@c", "$OTHER@site"}
	spec := event(pbs.EventEnded, "e", 0, append([]string{"alice@site.org", "alice@site.org", "bob", "o'neil+x@a-b.org"}, bad...)...).Job.Spec
	usable, refused := recipients(spec, "example.org")
	if want := []string{"alice@site.org", "bob@example.org", "o'neil+x@a-b.org"}; !slices.Equal(usable, want) || !slices.Equal(refused, bad) {
		t.Errorf("got %q and refused %q", usable, refused)
	}
}

func TestSendmail(t *testing.T) {
	mailer, inbox := mailtest.Sendmail(t, `[ -e "$0.tried" ] || { : > "$0.tried"; exit 75; }`)
	killed := event(pbs.EventEnded, "ae", pbs.ExitOverTime)
	killed.Job.Spec.Name, killed.Job.Comment = "x\r\n.\r\nBcc: eve@example.org", "exceeded walltime"
	if log := send(pbs.Mail{Mailer: mailer}, killed); log != "" || len(inbox()) != 1 {
		t.Fatalf("got %q and the log %q", inbox(), log)
	}
	contains(t, inbox()[0], "-f adm@head alice@login1\n", "\nSubject: PBS JOB 7.head\n",
		"\n\nPBS Job Id: 7.head\nJob Name:   x  .  Bcc: eve@example.org\nAborted by PBS Server\nexceeded walltime\nExecution terminated\nExit_status=-29\n",
		"\nresources_used.walltime=00:00:00\n")
}

func TestMailerFaultsAreLogged(t *testing.T) {
	begun := event(pbs.EventStarted, "b", 0)
	if log := send(pbs.Mail{Mailer: filepath.Join(t.TempDir(), "absent")}, begun, begun, begun); strings.Count(log, "\n") != 1 {
		t.Errorf("a missing mailer should be logged once:\n%s", log)
	}
	mailer, _ := mailtest.Sendmail(t, "echo no such user >&2; exit 67")
	contains(t, send(pbs.Mail{Mailer: mailer}, begun), "job=7.head", "no such user")
}

func TestDomainNeverTurnsMailOff(t *testing.T) {
	mailer, inbox := mailtest.Sendmail(t, "")
	if send(pbs.Mail{Mailer: mailer, Domain: "never"}, event(pbs.EventStarted, "b", 0)); len(inbox()) != 0 {
		t.Errorf("got %q", inbox())
	}
}

func TestSMTPRetriesOnlyWhatMaySucceed(t *testing.T) {
	address, inbox := mailtest.SMTP(t, "550 no such user", "451 later")
	accented := event(pbs.EventStarted, "b", 0)
	accented.Job.Spec.Name = "café"
	log := send(pbs.Mail{SMTPServer: address, From: "pbs", Domain: "example.org"}, event(pbs.EventEnded, "e", 3, "gone", "bob"), accented)
	if contains(t, log, "gone@example.org", "no such user"); len(inbox()) != 2 {
		t.Fatalf("got %q and the log %q", inbox(), log)
	}
	contains(t, inbox()[0], "MAIL FROM:<pbs@example.org> RCPT TO:<bob@example.org>\n", "\nExit_status=3\n")
	contains(t, inbox()[1], "quoted-printable", "caf=C3=A9")
}

func TestASilentServerHoldsUpNeitherNotifyNorClose(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	var log strings.Builder
	sender := NewSender(slog.New(slog.NewTextHandler(&log, nil)))
	config := &pbs.Config{Name: "head", Server: pbs.Server{Mail: pbs.Mail{SMTPServer: silent.Addr().String()}}}
	events := slices.Repeat([]pbs.Event{event(pbs.EventStarted, "b", 0)}, queueLength+100)
	sender.Notify(config, events)
	sender.Close()
	contains(t, log.String(), "the mail queue is full", `msg="mail was dropped" count=10099`)
	sender.Notify(config, events)
}

func TestEventsWithoutMailAllocateNothing(t *testing.T) {
	sender := NewSender(slog.New(slog.DiscardHandler))
	defer sender.Close()
	config, events := pbs.NewConfig("head"), []pbs.Event{event(pbs.EventStarted, "", 0), event(pbs.EventEnded, "", 0)}
	if allocations := testing.AllocsPerRun(100, func() { sender.Notify(config, events) }); allocations != 0 {
		t.Errorf("got %v allocations", allocations)
	}
}
