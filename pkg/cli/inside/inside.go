// Package inside holds the commands that start or keep processes in a running job.
package inside

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/task"
)

// launchPatience lets a job outlast an outage that meets it while it starts its tasks.
const launchPatience = time.Hour

var errOutside = errors.New("not executing under PBS")

// ownJob is the named job, or else the one that this process is in.
func ownJob(named string) (pbs.Ref, *api.Client, error) {
	patience := time.Duration(0)
	if named == "" {
		if named, patience = os.Getenv("PBS_JOBID"), launchPatience; named == "" {
			return pbs.Ref{}, nil, errOutside
		}
	}
	job, err := pbs.ParseRef(named)
	if err != nil {
		return job, nil, err
	}
	client, err := cli.Connect()
	if err == nil {
		client.Patience = patience
	}
	return job, client, err
}

func texts(words []string) []pbs.Text {
	converted := make([]pbs.Text, len(words))
	for i, word := range words {
		converted[i] = pbs.Text(word)
	}
	return converted
}

// forwarder passes signals on to tasks, so that ending the command ends them.
// While it has none, a signal ends the command.
type forwarder struct {
	mu    sync.Mutex
	tasks map[*task.Task]bool
	// last is the latest signal that asks for an end, after which no task starts.
	last syscall.Signal
}

func forwardSignals() *forwarder {
	f := &forwarder{tasks: map[*task.Task]bool{}}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, slices.DeleteFunc([]os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}, signal.Ignored)...)
	go func() {
		for received := range signals {
			const signalBase = 128
			if number, _ := received.(syscall.Signal); !f.forward(number) {
				os.Exit(signalBase + int(number))
			}
		}
	}()
	return f
}

// forward returns false if the signal is for the command itself.
func (f *forwarder) forward(number syscall.Signal) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if number != syscall.SIGUSR1 && number != syscall.SIGUSR2 {
		// A second one is for a task that cannot be reached.
		if len(f.tasks) == 0 || f.last != 0 {
			return false
		}
		f.last = number
	}
	for t := range f.tasks {
		go t.Signal(number)
	}
	return true
}

// wait is Task.Wait with signals passed on meanwhile.
func (f *forwarder) wait(t *task.Task) (int, error) {
	f.mu.Lock()
	if f.tasks[t] = true; f.last != 0 {
		go t.Signal(f.last)
	}
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.tasks, t)
	}()
	return t.Wait()
}
