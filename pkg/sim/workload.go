// Package sim replays job logs through the real state machine and the real
// planner, on a virtual clock.
//
// Only the nodes are made up: they start a job at once, and report its end once
// it has run for as long as the log says. That length stays here, so the planner
// learns it no sooner than it would on a real cluster.
package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Workload is a log that has been read. Replays share it, and never change it.
type Workload struct {
	// Jobs are in order of arrival, and ties in the order of the log.
	Jobs []Job
	// Origin is the time that the log calls 0.
	Origin pbs.Time
	// Machine is what the log says, or suggests, of the cluster that it came from.
	Machine Machine
	// Credit is whom the log's header asks to have named.
	Credit string
	// Dropped is the records that are not among Jobs.
	Dropped Drops
	// Notes says what a reader of the results should know about the input.
	Notes []string
}

// Job is one job of a log.
type Job struct {
	*Order
	// ID is what the log calls the job.
	ID      string
	Name    string
	Arrival pbs.Time
	// Length is how long it runs, unless its walltime ends first.
	Length pbs.Duration
	// Waited is its wait on the real machine, or negative if that is unknown.
	Waited pbs.Duration
	// Deadline is 0 unless one has been seeded.
	Deadline pbs.Time
	// Flex is nil unless the job has been made flexible.
	Flex *Flex
}

// Order is who asked for what. Jobs that are alike share one.
type Order struct {
	Caller  pbs.Caller
	Queue   string
	Project string
	Account string
	// Asked begins with select.
	Asked []pbs.Ask
}

// submitHost is where every job of a log comes from.
const submitHost = "login"

func callerOf(user, group string) pbs.Caller {
	return pbs.Caller{User: user, Groups: []string{group}, Host: submitHost}
}

func (w *Workload) sortJobs() {
	slices.SortStableFunc(w.Jobs, func(a, b Job) int { return cmp.Compare(a.Arrival, b.Arrival) })
}

// Drop is the jobs that were left out for one reason.
type Drop struct {
	Why  string `json:"why"`
	Jobs int    `json:"jobs"`
	// First is the id of the first such job.
	First string `json:"first"`
}

// Drops lists the reasons for leaving jobs out, as they first came up.
type Drops []Drop

// mostReasons keeps reasons that quote each job's own numbers from flooding a report.
const mostReasons = 20

func (d *Drops) add(why, id string) {
	find := func() int { return slices.IndexFunc(*d, func(drop Drop) bool { return drop.Why == why }) }
	if len(*d) >= mostReasons && find() < 0 {
		why = "other reasons"
	}
	at := find()
	if at < 0 {
		at, *d = len(*d), append(*d, Drop{Why: why, First: id})
	}
	(*d)[at].Jobs++
}

func (d Drops) String() string {
	var words []string
	for _, drop := range d {
		words = append(words, fmt.Sprintf("%s (%d)", drop.Why, drop.Jobs))
	}
	return strings.Join(words, ", ")
}

// Jobs is the number of jobs that were left out.
func (d Drops) Jobs() (jobs int) {
	for _, drop := range d {
		jobs += drop.Jobs
	}
	return jobs
}
