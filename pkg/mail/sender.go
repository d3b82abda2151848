// Package mail tells users about their jobs, through sendmail or SMTP. Mail is
// best effort: it never delays a job, and what cannot be sent is logged.
package mail

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	queueLength = 10_000
	attempts    = 3
	// attemptTime bounds one run of the mailer or one SMTP session.
	attemptTime = 30 * time.Second
	firstPause  = time.Second
	drainTime   = 3 * time.Second
)

// Sender sends mail in the background, in the order of the events.
type Sender struct {
	log   *slog.Logger
	queue chan letter
	// dropped counts the letters that found the queue full since it last had room.
	dropped atomic.Int64

	closeOnce sync.Once
	closing   chan struct{}
	abort     context.CancelFunc
	done      chan struct{}

	// missingMailer is the program whose absence has been logged.
	missingMailer string
}

// NewSender starts a sender, which must be closed.
func NewSender(log *slog.Logger) *Sender {
	ctx, abort := context.WithCancel(context.Background())
	s := &Sender{log: log, queue: make(chan letter, queueLength), closing: make(chan struct{}), abort: abort, done: make(chan struct{})}
	go s.run(ctx)
	return s
}

// Notify queues the mail that the events call for. It never blocks.
func (s *Sender) Notify(config *pbs.Config, events []pbs.Event) {
	settings := config.Server.Mail
	// This is how Torque turns mail off.
	if settings.Domain == "never" {
		return
	}
	for _, event := range events {
		if !wanted(event) {
			continue
		}
		l, spec := about(config.Name, event)
		l.to, l.refused = recipients(spec, settings.Domain)
		l.from, l.date, l.via = qualify(cmp.Or(settings.From, "adm"), cmp.Or(settings.Domain, config.Name)), event.Time, settings
		select {
		case s.queue <- l:
		default:
			if s.dropped.Add(1) == 1 {
				s.log.Warn("the mail queue is full, so mail is being dropped", "job", l.job, "queued", queueLength)
			}
		}
	}
}

// Close sends what is queued, for a few seconds at most.
func (s *Sender) Close() {
	s.closeOnce.Do(func() { close(s.closing) })
	overdue := time.AfterFunc(drainTime, s.abort)
	<-s.done
	overdue.Stop()
	s.abort()
}

func (s *Sender) run(ctx context.Context) {
	defer close(s.done)
	defer func() { s.reportDropped(len(s.queue)) }()
	for ctx.Err() == nil {
		select {
		case next := <-s.queue:
			s.deliver(ctx, next)
			if len(s.queue) < queueLength/2 {
				s.reportDropped(0)
			}
		case <-s.closing:
			if len(s.queue) == 0 {
				return
			}
		}
	}
}

func (s *Sender) reportDropped(unsent int) {
	if count := s.dropped.Swap(0) + int64(unsent); count > 0 {
		s.log.Warn("mail was dropped", "count", count)
	}
}

func (s *Sender) deliver(ctx context.Context, l letter) {
	if len(l.refused) > 0 {
		s.log.Warn("no mail goes to addresses that are not plain USER@DOMAIN", "job", l.job, "first", oneLine(l.refused[0]), "count", len(l.refused))
	}
	if l.via.SMTPServer == "" && len(l.to) > 0 {
		s.report(l, retry(ctx, l, pipeToMailer))
		return
	}
	// One at a time, since an SMTP server's refusal of one would stop them all.
	for _, recipient := range l.to {
		l.to = []string{recipient}
		s.report(l, retry(ctx, l, sendBySMTP))
	}
}

func (s *Sender) report(l letter, err error) {
	switch {
	case errors.Is(err, errNoMailer):
		if s.missingMailer != mailer(l.via) {
			s.missingMailer = mailer(l.via)
			s.log.Warn("no mail is sent, because the mailer is missing: install it, or set server mailer or smtp_server", "mailer", s.missingMailer)
		}
	case err != nil:
		s.log.Warn("mail was not sent", "job", l.job, "to", l.to, "error", err)
	}
}

// transport makes one attempt, and says whether another could succeed.
type transport func(context.Context, letter) (again bool, err error)

func retry(ctx context.Context, l letter, send transport) error {
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 5*pause {
		bounded, cancel := context.WithTimeout(ctx, attemptTime)
		again, err := send(bounded, l)
		cancel()
		if !again || attempt == attempts {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
