package main

import "context"

// system is a batch system under test.
type system struct {
	name string
	// create sets up a cluster in an empty folder, and starts nothing.
	create func(dir string, shape shape) (cluster, error)
}

// shape is what a cluster must hold.
type shape struct {
	// slots is the number of CPUs that its one node claims to have.
	slots int
	// servers is 0 for the default.
	servers int
	// scale is --scale, for systems whose limits must grow with it.
	scale float64
}

// cluster is all that differs between the systems. The rows run and time the
// commands themselves, so both are measured by the same code.
type cluster interface {
	// environment leads the commands to this cluster.
	environment() []string
	// submitCommand prints an id that begins with the job's number.
	submitCommand(j job) []string
	// listCommand is the usual listing of all unfinished jobs, one a line.
	listCommand() []string
	// fullListCommand shows all there is about each of them.
	fullListCommand() []string
	// statusCommand is the usual listing for one job.
	statusCommand(number jobNumber) []string

	// start returns when a job could run.
	start(ctx context.Context) error
	// close ends every process, even after a start that failed.
	close() error

	// stopServer shuts the server down cleanly, and killServer with SIGKILL.
	stopServer() error
	killServer() error
	// startServer undoes either, and returns once the server takes connections.
	startServer(ctx context.Context) error
	// serverPIDs are the processes that keep and schedule the queue.
	serverPIDs() ([]int, error)
}

// job is a submission. It asks for one CPU and sends its output to /dev/null.
type job struct {
	script string
	held   bool
	// loginShell asks for PBS's way to run a script, which Slurm does not have.
	loginShell bool
	// tasks makes it an array.
	tasks int
}

type jobNumber int
