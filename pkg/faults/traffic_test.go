package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// submitInterval keeps most of the CPUs busy, so that an outage leaves
	// a backlog that fills every node and then clears.
	submitInterval = 125 * time.Millisecond
	mostWaiting    = 16
)

func (c *cluster) witness() string    { return filepath.Join(c.dir, "witness") }
func (c *cluster) witnessLog() string { return filepath.Join(c.dir, "logs", "jobs") }

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)+1))
}

// drawSubmission leaves open which job a dependency is on.
func drawSubmission(random *rand.Rand, number int, longest time.Duration) submission {
	percent := func(chance int) bool { return random.IntN(100) < chance }
	s := submission{Name: "s" + strconv.Itoa(number), CPUs: 1, Lasts: between(random, 0, 800*time.Millisecond)}
	switch {
	case percent(5):
		s.Lasts = between(random, longest/4, longest)
	case percent(10):
		s.Subjobs = 2 + random.IntN(4)
	case percent(20):
		s.CPUs = 2
	}
	// PBS has no arrays that cannot be rerun.
	s.NotRerunnable = percent(30) && s.Subjobs == 0
	if percent(10) {
		s.Status = 7
	}
	if percent(25) {
		s.Depend = []string{afterOK, afterOK, afterOK, afterAny, afterAny, afterNotOK}[random.IntN(6)]
	}
	return s
}

// startTraffic submits jobs from the login node until stop is called, which
// waits for the last answer.
func (c *cluster) startTraffic(random *rand.Rand, longest time.Duration) (stop func()) {
	_, err := output(exec.Command("go", "build", "-buildvcs=false", "-o", c.witness(), "./witness"))
	must(c.t, errors.Join(err, os.WriteFile(c.witnessLog(), nil, 0o600), os.Chmod(c.witnessLog(), 0o666), os.Chmod(c.witness(), 0o755)))
	ctx, cancel := context.WithCancel(c.open)
	var users sync.WaitGroup
	users.Go(func() {
		waiting := make(chan struct{}, mostWaiting)
		for number := 0; ctx.Err() == nil; number++ {
			s, back := drawSubmission(random, number, longest), random.IntN(8)
			waiting <- struct{}{}
			users.Go(func() {
				c.submit(s, back)
				<-waiting
			})
			sleep(ctx, submitInterval)
		}
	})
	return func() {
		cancel()
		users.Wait()
	}
}

// submit puts any dependency on the job that was answered that many before the latest.
func (c *cluster) submit(s submission, back int) {
	c.note(func(past *history) {
		if at := len(past.Submissions) - 1 - back; s.Depend != "" && at >= 0 {
			s.On = past.Submissions[at].ID
		}
	})
	args := []string{"-N", s.Name, "-l", "ncpus=" + strconv.Itoa(s.CPUs), "-m", "n"}
	if c.user == "" {
		args = append(args, "-o", "/dev/null", "-e", "/dev/null")
	} else {
		args = append(args, "-j", "oe", "-W", "peer=True")
	}
	if s.On == "" {
		s.Depend = ""
	} else {
		args = append(args, "-W", "depend="+s.Depend+":"+s.On)
	}
	if s.NotRerunnable {
		args = append(args, "-r", "n")
	}
	if s.Subjobs > 0 {
		args = append(args, "-J", "1-"+strconv.Itoa(s.Subjobs))
	}
	id, err := c.login.tryAs(c.user, "qsub", append(args, "--", c.witness(), c.witnessLog(), s.Lasts.String(), strconv.Itoa(s.Status))...)
	switch failure, ended := errors.AsType[*exec.ExitError](err); {
	case err == nil:
		s.Answer, s.ID = acknowledged, strings.TrimSpace(id)
	case !ended || !failure.Exited() || crashed(failure.Stderr):
		c.t.Errorf("qsub gave no answer: %v", err)
		s.Answer = unknown
	case strings.Contains(string(failure.Stderr), "may have taken effect"):
		s.Answer, s.Complaint = unknown, string(failure.Stderr)
	default:
		s.Answer, s.Complaint = refused, string(failure.Stderr)
	}
	c.note(func(past *history) { past.Submissions = append(past.Submissions, s) })
}
