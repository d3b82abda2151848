package mail

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	gomail "github.com/wneessen/go-mail"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// maxLineBytes keeps each line within SMTP's limit of 998.
const maxLineBytes = 900

// letter is one mail about one job, with the settings of its moment.
type letter struct {
	// subject is empty for a job, and otherwise says what else the id names.
	subject string
	job     string
	from    string
	to      []string
	// refused holds the addresses that get no mail.
	refused []string
	body    string
	date    pbs.Time
	via     pbs.Mail
}

// wanted reports whether the job's mail points ask for mail about the event.
func wanted(event pbs.Event) bool {
	if event.NoMail {
		return false
	}
	if event.Reservation != nil {
		return wantedOfReservation(event)
	}
	job := event.Job
	asked := func(points string) bool { return strings.ContainsAny(cmp.Or(job.Spec.MailPoints, "a"), points) }
	if asked("np") || job.ID.IsSubjob() && !asked("j") {
		return false
	}
	switch event.Kind {
	case pbs.EventStarted:
		return asked("b")
	case pbs.EventEnded:
		// As in PBS, results that did not arrive are news whatever the points.
		return stageOutFailed(job) || asked("e") || asked("a") && fault(job) != "" || asked("f") && status(job) != 0
	case pbs.EventRequeued:
		return asked("a") && status(job) == pbs.ExitRetry && job.RunCount >= pbs.MaxRunAttempts
	case pbs.EventAborted:
		return asked("a")
	case pbs.EventAltered:
		// A broken promise is news whatever the points.
		return event.Reason != ""
	case pbs.EventDeleted:
		user, _, _ := strings.Cut(event.By, "@")
		return asked("a") && !(pbs.Caller{User: user}).Owns(job.Spec)
	}
	return false
}

func status(job *pbs.Job) int {
	if job.End == nil || job.End.Status == nil {
		return 0
	}
	return *job.End.Status
}

func stageOutFailed(job *pbs.Job) bool { return job.End != nil && job.End.StageOutFailed }

// fault says why an ended job was killed for a limit or could not start, if so.
func fault(job *pbs.Job) string {
	switch {
	case job.Array != nil && job.Array.Broken > 0:
		return fmt.Sprintf("%d of its subjobs exceeded a limit or could not run", job.Array.Broken)
	case status(job) < 0:
		return cmp.Or(job.Comment, "Job exceeded a limit or could not run")
	}
	return ""
}

func body(id string, event pbs.Event) string {
	job := event.Job
	lines := []string{"PBS Job Id: " + id, "Job Name:   " + job.Spec.Name}
	switch event.Kind {
	case pbs.EventStarted:
		lines = append(lines, "Begun execution")
	case pbs.EventAborted:
		lines = append(lines, "Aborted by PBS Server", event.Reason)
	case pbs.EventDeleted:
		lines = append(lines, "Aborted by PBS Server", "Job deleted at request of "+event.By, job.Comment)
	case pbs.EventAltered:
		lines = append(lines, "Deadline at risk", "The job was promised to end by "+job.Spec.Deadline.String()+", but "+event.Reason)
	case pbs.EventRequeued:
		lines = append(lines, "Aborted by PBS Server", fault(job))
	case pbs.EventEnded:
		if reason := fault(job); reason != "" {
			lines = append(lines, "Aborted by PBS Server", reason)
		} else if stageOutFailed(job) {
			lines = append(lines, "Post job file processing error", job.Comment)
		}
		lines = append(lines, "Execution terminated", fmt.Sprintf("Exit_status=%d", status(job)))
		if job.Run != nil && job.End != nil {
			for _, used := range job.End.Usage.Resources(job.Spec.Request) {
				lines = append(lines, "resources_used."+used.Name+"="+used.Text)
			}
		}
	}
	return joinLines(lines)
}

func joinLines(lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		if line != "" {
			text.WriteString(oneLine(line) + "\r\n")
		}
	}
	return text.String()
}

func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text[:min(len(text), maxLineBytes)])
}

// recipients splits the job's addresses into those to use and those to refuse.
func recipients(spec *pbs.Spec, domain string) (usable, refused []string) {
	users := spec.MailUsers
	if len(users) == 0 {
		users = []string{spec.Owner}
	}
	for _, user := range users {
		switch address := qualify(user, cmp.Or(domain, spec.Host)); {
		case !isPlainAddress(address):
			refused = append(refused, user)
		case !slices.Contains(usable, address):
			usable = append(usable, address)
		}
	}
	return usable, refused
}

func qualify(address, domain string) string {
	if strings.Contains(address, "@") {
		return address
	}
	return address + "@" + domain
}

// isPlainAddress is stricter than the standard for mail, because sendmail
// takes some valid addresses for options, files, commands or routes.
func isPlainAddress(address string) bool {
	user, domain, _ := strings.Cut(address, "@")
	plain := func(part, extra string) bool {
		return part != "" && part[0] != '-' && !strings.Contains("."+part+".", "..") && !strings.ContainsFunc(part, func(r rune) bool {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(extra, r)
		})
	}
	return len(address) <= 254 && plain(user, "._-+='") && plain(domain, "._-")
}

func (l letter) message() (*gomail.Msg, error) {
	message := gomail.NewMsg(gomail.WithNoDefaultUserAgent())
	if err := message.From(l.from); err != nil {
		return nil, err
	}
	if err := message.To(l.to...); err != nil {
		return nil, err
	}
	message.Subject(cmp.Or(l.subject, "PBS JOB") + " " + l.job)
	message.SetDateWithValue(l.date.Local())
	message.SetGenHeader("Auto-Submitted", "auto-generated")
	// Quoted-printable shows mail filters Exit_status=3D0, so ASCII goes as it is.
	encoding := gomail.NoEncoding
	if strings.ContainsFunc(l.body, func(r rune) bool { return r > unicode.MaxASCII }) {
		encoding = gomail.EncodingQP
	}
	message.SetBodyString(gomail.TypeTextPlain, l.body, gomail.WithPartEncoding(encoding))
	return message, nil
}
