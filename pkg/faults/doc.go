// Package faults breaks a real cluster at random under a load of jobs, records
// what its users and its jobs saw, and checks that record. It holds tests only.
//
// The parts are the topology (hosts, daemons and the network between them), the
// traffic, the faults, the history, and the checker, which is a function of the
// history alone. A seed fixes the faults and the jobs, but not how they interleave.
//
// "make test" has a short run on loopback. "make test-faults" needs root, iproute2,
// nftables and util-linux. It has long runs of a cluster and of a federation
// in namespaces of their own, and runs of programs with a planted bug, which the checker must name.
package faults
