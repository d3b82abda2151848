package main

import (
	"context"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/cli"
)

// row is one measurement. It fails unless the work was really done.
type row struct {
	name    string
	measure func(ctx context.Context, t *trial) ([]figure, error)
}

// scene is a fresh cluster, and the rows that are measured on it in turn.
type scene struct {
	slots int
	// servers, if set, makes it a scene for peerbatch alone.
	servers int
	// depth is the number of held jobs that are submitted first.
	depth int
	rows  []row
}

const (
	fewSlots = 8
	// Slurm refills slots on a timer, so fewer would understate its rates.
	manySlots = 256
	// manyClients is how many commands run at once, unless a row says otherwise.
	manyClients = 8
)

var scenes = []scene{
	{slots: fewSlots, rows: []row{{"submit", oneSubmit}}},
	{slots: fewSlots, rows: []row{{"submits1", submitRate("Held submits a second, 1 client", 1)}}},
	{slots: fewSlots, rows: []row{{"submits8", submitRate("Held submits a second, 8 clients", manyClients)}}},
	{slots: manySlots, rows: []row{{"jobs", jobRate("Single jobs a second", job{})}}},
	{slots: manySlots, rows: []row{{"login", jobRate("Single jobs a second, ours in a login shell", job{loginShell: true})}}},
	{slots: manySlots, rows: []row{{"array", taskRate}}},
	{slots: fewSlots, rows: []row{{"start", submitToStart}}},
	// Memory comes first, so that it does not depend on which others are chosen.
	{slots: fewSlots, depth: 10_000, rows: []row{{"memory", memory}, {"list", listAll}, {"status", listOne}, {"restart", restart}, {"polled", submitWhilePolled}}},
	{slots: fewSlots, rows: []row{{"lost", lostToKill}}},
	{slots: fewSlots, servers: 3, rows: []row{{"failover", failover}}},
	{slots: fewSlots, servers: 1, rows: []row{{"peerstart", atPeer(submitToStart)}}},
	{slots: manySlots, servers: 1, rows: []row{{"peerjobs", atPeer(jobRate("Single jobs a second", job{}))}}},
	{slots: manySlots, servers: 1, rows: []row{{"peerarray", atPeer(taskRate)}}},
	{slots: manySlots, servers: 1, rows: []row{{"contain", containmentCost}}},
	{slots: thrashJobs, servers: 1, rows: []row{{"thrash", thrashing}}},
}

func rowNames() (names []string) {
	for _, s := range scenes {
		for _, r := range s.rows {
			names = append(names, r.name)
		}
	}
	return names
}

// chooseScenes keeps the named rows, or all if none is named.
func chooseScenes(names []string) ([]scene, error) {
	if len(names) == 0 {
		return scenes, nil
	}
	for _, name := range names {
		if known := rowNames(); !slices.Contains(known, name) {
			return nil, cli.Usagef("--rows %q: choose among %s", name, strings.Join(known, ","))
		}
	}
	var chosen []scene
	for _, s := range scenes {
		s.rows = slices.DeleteFunc(slices.Clone(s.rows), func(r row) bool { return !slices.Contains(names, r.name) })
		if len(s.rows) > 0 {
			chosen = append(chosen, s)
		}
	}
	return chosen, nil
}
