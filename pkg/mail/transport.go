package mail

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// exitTempFail is EX_TEMPFAIL of sysexits.h.
const exitTempFail = 75

var errNoMailer = errors.New("the mailer is missing")

func mailer(settings pbs.Mail) string { return cmp.Or(settings.Mailer, "/usr/sbin/sendmail") }

// pipeToMailer names the recipients as arguments, as PBS does, because sites'
// own mailer scripts look for them there.
func pipeToMailer(ctx context.Context, l letter) (again bool, err error) {
	message, err := l.message()
	if err != nil {
		return false, err
	}
	var text bytes.Buffer
	if _, err := message.WriteTo(&text); err != nil {
		return false, err
	}
	cmd := exec.CommandContext(ctx, mailer(l.via), append([]string{"-f", l.from}, l.to...)...)
	cmd.Stdin = strings.NewReader(strings.ReplaceAll(text.String(), "\r\n", "\n"))
	// sendmail may leave a child behind that holds the pipes while it delivers.
	cmd.WaitDelay = time.Second
	_, err = cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode() == exitTempFail, fmt.Errorf("%s: %w: %s", cmd.Path, err, oneLine(string(exit.Stderr)))
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, errNoMailer
	case errors.Is(err, exec.ErrWaitDelay):
		return false, nil
	}
	return false, err
}

func sendBySMTP(ctx context.Context, l letter) (again bool, err error) {
	message, err := l.message()
	if err != nil {
		return false, err
	}
	client, err := smtpClient(ctx, l.via.SMTPServer)
	if err != nil {
		return false, err
	}
	if err = client.DialAndSendWithContext(ctx, message); message.IsDelivered() {
		return false, nil
	}
	refusal, ok := errors.AsType[*gomail.SendError](err)
	return !ok || refusal.ErrorCode() < 500, err
}

// smtpClient uses STARTTLS, with a verified certificate, where another host
// offers it. Its connection lasts no longer than ctx.
func smtpClient(ctx context.Context, address string) (*gomail.Client, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.Atoi(service)
	if err != nil {
		return nil, err
	}
	policy := gomail.TLSOpportunistic
	if host == "localhost" || net.ParseIP(host).IsLoopback() {
		policy = gomail.NoTLS
	}
	dial := func(dialing context.Context, network, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(dialing, network, address)
		if err == nil {
			// The library heeds a context only while it dials.
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
	return gomail.NewClient(host, gomail.WithPort(port), gomail.WithTLSPolicy(policy), gomail.WithTimeout(attemptTime), gomail.WithDialContextFunc(dial))
}
