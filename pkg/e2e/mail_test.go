package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/mail/mailtest"
)

// mailAbout waits for a mail about the job that holds the text.
func (c *cluster) mailAbout(inbox mailtest.Inbox, id, text string) string {
	c.t.Helper()
	at := -1
	c.eventually("mail about "+id+" says "+text, func() bool {
		at = slices.IndexFunc(inbox(), func(mail string) bool {
			return strings.Contains(mail, "\nSubject: PBS JOB "+id+"\n") && strings.Contains(mail, text)
		})
		return at >= 0
	})
	return inbox()[at]
}

func TestMailThroughSendmail(t *testing.T) {
	c := startCluster(t)
	mailer, inbox := mailtest.Sendmail(t, until(c.work+"/deliver"))
	c.qmgr("set server mailer = " + mailer + ", mail_from = batch, mail_domain = example.org")

	// The mailer hangs on the first mail until every job has ended.
	both := c.sh("exit 3", "-m", "be", "-N", "model", "-M", "$USER@lab.example.org,bob")
	overdue := c.sh("sleep 60", "-l", "walltime=1")
	silent, own := c.sh("sleep 60", "-m", "n", "-l", "walltime=1"), c.sh("true", "-h")
	dependent := c.sh("true", "-W", "depend=afterok:"+own)
	array := c.sh("true", "-m", "e", "-J", "1-3")
	c.run("qdel", own)
	c.finish(both, 3)
	c.finish(overdue, -29)
	c.finish(silent, -29)
	c.finish(array, 0)
	unstaged := c.try("qsub", "-W", "block=true,stageout=no-such-result@localhost:"+c.work, "--", "/bin/true")
	equal(t, "the status after a failed stage-out", unstaged.status, 0)
	contains(t, "what qsub says of it", unstaged.stderr, "cannot stage out")
	last := c.sh("exit 1", "-m", "f")
	c.finish(last, 1)
	c.touch("deliver")

	contains(t, "the first mail", c.mailAbout(inbox, both, "Begun execution"),
		"-f batch@example.org "+c.user+"@lab.example.org bob@example.org\n", "PBS Job Id: "+both+"\nJob Name:   model\n")
	c.mailAbout(inbox, both, "Execution terminated\nExit_status=3\nresources_used.")
	contains(t, "the mail about a limit", c.mailAbout(inbox, overdue, "Aborted by PBS Server"), "Exit_status=-29")
	c.mailAbout(inbox, dependent, "Aborted by PBS Server")
	c.mailAbout(inbox, array, "Exit_status=0")
	c.mailAbout(inbox, last, "Exit_status=1")
	contains(t, "the mail about stage-out", c.mailAbout(inbox, strings.TrimSpace(unstaged.stdout), "Post job file processing error"), "no-such-result", "Exit_status=0")
	equal(t, "the number of mails", len(inbox()), 7)
}

func TestMailThroughSMTP(t *testing.T) {
	c := startCluster(t)
	address, inbox := mailtest.SMTP(t)
	c.qmgr("set server smtp_server = " + address)
	id := c.sh("true", "-m", "ej", "-M", "alice@example.org", "-J", "1-2")
	contains(t, "a subjob's mail", c.mailAbout(inbox, number(id)+"[2].head", "Exit_status=0"), "MAIL FROM:<adm@head> RCPT TO:<alice@example.org>\n")
	c.mailAbout(inbox, id, "Execution terminated")

	// A restart replays the log, which must not send the mail again.
	c.kill("server1")
	c.mailAbout(inbox, c.sh("true", "-m", "b"), "Begun execution")
	equal(t, "the number of mails", len(inbox()), 4)

	t.Run("deletion by someone else", func(t *testing.T) {
		c := c.in(t)
		theirs := c.as("daemon").sh("true", "-h")
		c.run("qdel", theirs)
		contains(t, "the mail", c.mailAbout(inbox, theirs, "Job deleted at request of "+c.user+"@"), "RCPT TO:<daemon@")
	})
}
