// Package pbs is the vocabulary that every other package speaks: jobs, queues,
// nodes, resources, ids and error numbers. It imports nothing of ours.
//
// Records (Job, Spec, Request, Node, Config) are immutable once published: a
// change makes a copy. That lets readers keep them without holding a lock.
//
// The json tags name the fields both in the API and in the stored format, so
// renaming one needs a migration in package store.
package pbs

// Version is the product's version.
const Version = "0.1.0"

// PBSVersion is what --version and pbs_version report. Clients such as Toil
// choose the PBS Pro dialect only when they find "PBSPro" in it.
const PBSVersion = "PBSPro_23.06.06-peerbatch-" + Version
