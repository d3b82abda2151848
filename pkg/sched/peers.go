package sched

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// peersFirst is ample for the server to lend a job, since it holds the peers'
// offers and needs no round trip.
const peersFirst = pbs.Second / 4

// leftToPeers keeps a newcomer from suspending others for a moment, in which a
// peer with idle CPUs may take it at no cost to anyone.
func (r *round) leftToPeers(job *pbs.Job) bool {
	until := job.Eligible.Add(peersFirst)
	if until <= r.now || !slices.ContainsFunc(r.config.Peers, func(peer *pbs.Peer) bool { return r.state.WhyKept(job, peer.Name) == "" }) {
		return false
	}
	r.wakeAt(until)
	return true
}
