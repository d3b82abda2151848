// Package task runs programs inside a job from elsewhere: ranks on its other
// nodes, and terminals. An agent, which is an ordinary process of the job,
// starts them as its children, so they have the job's user, limits and fate,
// and nothing that a user sends is read by a daemon.
//
// Caller and agent share a tunnel. Each task has three streams in it, opened in
// this order: orders and the end; standard input and output; standard error.
// The agent opens a stream for each X11 client.
package task

import (
	"io"
	"math"

	"github.com/hashicorp/yamux"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Request is a task's first order.
type Request struct {
	// Program is executed directly, and Command by the job's shell. With neither,
	// that shell is started as a login shell.
	Program []pbs.Text `json:"program,omitzero"`
	Command pbs.Text   `json:"command,omitzero"`
	// Variables are added to the job's, as NAME=VALUE.
	Variables []string `json:"variables,omitzero"`
	// Terminal gives the task a pseudo-terminal of that size.
	Terminal *Size `json:"terminal,omitzero"`
	// Cookie asks for an X11 display that clients enter with it.
	Cookie []byte `json:"cookie,omitzero"`
}

// Size is that of a terminal.
type Size struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// order is any later one.
type order struct {
	Resize *Size `json:"resize,omitzero"`
	Signal int   `json:"signal,omitzero"`
}

// end comes after the last of a task's output.
type end struct {
	// Status is as a shell gives it: 128 and the number for a signal.
	Status  int    `json:"status"`
	Problem string `json:"problem,omitzero"`
}

const (
	statusCannotRun = 127
	signalBase      = 128
)

// patientConfig never times out: a job may be suspended for days, and the
// tunnel beneath knows when the other end is gone.
func patientConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.LogOutput = false, io.Discard
	config.ConnectionWriteTimeout, config.StreamOpenTimeout, config.StreamCloseTimeout = math.MaxInt64, 0, 0
	return config
}

// pass copies until the source ends, and then closes the sink. Whoever reads
// the task's end learns of a failure.
func pass(sink io.WriteCloser, source io.Reader) {
	_, _ = io.Copy(sink, source)
	_ = sink.Close()
}
