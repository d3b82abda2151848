package confattr

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// NextJobNumber is the server attribute that continues a site's job numbers.
const NextJobNumber = "next_job_number"

// QsubArguments is the server attribute with options for every qsub.
const QsubArguments = "default_qsub_arguments"

// maxJobNumber is a thousand times the largest max_job_sequence_id of OpenPBS,
// so that a site that continues from there can still load its own dumps.
const maxJobNumber = 999_999_999_999_999

func serverObject() object[pbs.Server] {
	type server = pbs.Server
	initial := pbs.DefaultServer()
	own := []attribute[server]{
		{"scheduling", operator, toggle(func(s *server) *bool { return &s.Scheduling }, initial.Scheduling)},
		{"default_queue", operator, text(func(s *server) *string { return &s.DefaultQueue }, checkQueue)},
		{"managers", manager, accessList(func(s *server) *pbs.AccessList { return &s.Managers }, false)},
		{"operators", manager, accessList(func(s *server) *pbs.AccessList { return &s.Operators }, false)},
		{"acl_roots", manager, accessList(func(s *server) *pbs.AccessList { return &s.Roots }, false)},
		{"query_other_jobs", manager, toggle(func(s *server) *bool { return &s.QueryOtherJobs }, initial.QueryOtherJobs)},
		{"job_history_enable", manager, toggle(func(s *server) *bool { return &s.HistoryEnabled }, initial.HistoryEnabled)},
		{"job_history_duration", manager, amount(func(s *server) *pbs.Duration { return &s.HistoryDuration }, pbs.KindDuration, initial.HistoryDuration, 0, math.MaxInt64)},
		{"keep_completed", manager, field[server]{write: writeKeepCompleted}},
		// These arguments reach every user's jobs, which is more than an operator may do.
		{QsubArguments, manager, text(func(s *server) *string { return &s.QsubArguments }, nil)},
		{"jobscript_max_size", manager, scriptSize()},
		{"mail_from", manager, text(func(s *server) *string { return &s.Mail.From }, checkMailWord)},
		{"mail_domain", manager, text(func(s *server) *string { return &s.Mail.Domain }, checkMailWord)},
		// The server runs this program as its own user.
		{"mailer", manager, text(func(s *server) *string { return &s.Mail.Mailer }, checkMailer)},
		{"submit_hook", manager, text(func(s *server) *string { return &s.Hook }, checkHook)},
		{"submit_hook_timeout", manager, amount(func(s *server) *pbs.Duration { return &s.HookTimeout }, pbs.KindDuration, initial.HookTimeout, int64(pbs.Second), int64(20*pbs.Second))},
		{"smtp_server", manager, text(func(s *server) *string { return &s.Mail.SMTPServer }, checkSMTPServer)},
		{"node_fail_requeue", manager, nodeFailRequeue()},
		{"certificate_lifetime", manager, amount(func(s *server) *pbs.Duration { return &s.CertificateLifetime }, pbs.KindDuration, initial.CertificateLifetime, int64(3*pbs.Second), int64(3650*pbs.Day))},
		{"peer_addresses", manager, addresses(func(s *server) *[]string { return &s.PeerAddresses })},
		{NextJobNumber, manager, jobNumber()},
	}
	return object[server]{
		kind:       pbs.ServerObject,
		attributes: slices.Concat(own, reservationAttributes(), within(func(s *server) *pbs.Rules { return &s.Rules }, ruleAttributes(initial.Rules))),
		readOnly:   "server_state server_host total_jobs state_count resources_assigned pbs_version license_count flicenses net_counter",
		dropped:    droppedFromServer(),
	}
}

func checkQueue(e *edit, name string) error {
	if !e.config.Defines(name) {
		return pbs.ErrUnknownQueue.Because("there is no queue %q: create it first", name)
	}
	return nil
}

// writeKeepCompleted only lengthens history. Torque sites keep jobs for a few
// minutes to spare their server, not because they want them forgotten.
func writeKeepCompleted(e *edit, server *pbs.Server, setting pbs.Setting) error {
	if setting.Op == pbs.Unset {
		return nil
	}
	value, err := combine(pbs.KindDuration, pbs.Value{}, setting)
	if kept := pbs.Duration(value.N); kept >= server.HistoryDuration {
		server.HistoryDuration = kept
	} else {
		e.drop(setting.Name, fmt.Sprintf("finished jobs are kept longer, for %s; job_history_duration sets that", server.HistoryDuration))
	}
	return err
}

// nodeFailRequeue leaves out the value that every OpenPBS server has unasked,
// or each migration would let jobs run twice without anyone having chosen that.
func nodeFailRequeue() field[pbs.Server] {
	const openPBSDefault = "310"
	plain := amount(func(s *pbs.Server) *pbs.Duration { return &s.NodeFailRequeue }, pbs.KindDuration, 0, 0, math.MaxInt64)
	careful := plain
	careful.write = func(e *edit, server *pbs.Server, setting pbs.Setting) error {
		switch value := string(setting.Value); {
		case setting.Op == pbs.Assign && value == openPBSDefault:
			e.drop(setting.Name, "by default a job starts again only when its earlier run has certainly ended; to have OpenPBS's timer, write it as 00:05:10")
			return nil
		case setting.Op == pbs.Assign && strings.HasPrefix(value, "-"):
			// PBS takes any negative number for one second.
			setting.Value = "1"
		}
		return plain.write(e, server, setting)
	}
	return careful
}

func scriptSize() field[pbs.Server] {
	plain := amount(func(s *pbs.Server) *int64 { return &s.MaxScriptBytes }, pbs.KindSize, 0, 1, 1<<62)
	capped := plain
	capped.write = func(e *edit, server *pbs.Server, setting pbs.Setting) error {
		err := plain.write(e, server, setting)
		if server.MaxScriptBytes > pbs.MaxScriptBytes {
			server.MaxScriptBytes = 0
			e.drop(setting.Name, "a script may have at most "+pbs.FormatSize(pbs.MaxScriptBytes))
		}
		return err
	}
	return capped
}

// jobNumber refuses += and -=, because the stored number is only a floor under
// the one that is listed.
func jobNumber() field[pbs.Server] {
	plain := amount(func(s *pbs.Server) *uint64 { return &s.FirstJobNumber }, pbs.KindLong, 0, 0, maxJobNumber)
	return field[pbs.Server]{
		read: func(server *pbs.Server) []pbs.Attribute { return one(pbs.Long(int64(server.FirstJobNumber))) },
		write: func(e *edit, server *pbs.Server, setting pbs.Setting) error {
			if setting.Op == pbs.Add || setting.Op == pbs.Subtract {
				return errors.New("use = and the number itself")
			}
			return plain.write(e, server, setting)
		},
	}
}

func checkMailWord(_ *edit, word string) error {
	if strings.HasPrefix(word, "-") || strings.ContainsAny(word, " \t<>(),;:\"\\") {
		return errors.New("write a bare name or address, such as example.org or pbs@example.org")
	}
	return nil
}

func checkMailer(_ *edit, program string) error {
	if !strings.HasPrefix(program, "/") {
		return errors.New("write the full path of a program that works like /usr/sbin/sendmail")
	}
	return nil
}

func checkHook(_ *edit, program string) error {
	if !strings.HasPrefix(program, "/") {
		return errors.New("write the full path of a program that is on every server's host")
	}
	return nil
}

func checkSMTPServer(_ *edit, address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, _ := strconv.Atoi(port); err != nil || host == "" || strings.ContainsAny(host, " \t/@") || number < 1 || number > math.MaxUint16 {
		return errors.New("write HOST:PORT, such as mail.example.org:25")
	}
	return nil
}
