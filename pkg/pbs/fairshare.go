package pbs

import (
	"cmp"
	"slices"
)

// ShareEntity says whose usage a job adds to, by its name in fairshare_entity.
type ShareEntity string

// The entities of fair share.
const (
	ShareByUser         ShareEntity = "euser"
	ShareByGroup        ShareEntity = "egroup"
	ShareByProject      ShareEntity = "project"
	ShareByAccount      ShareEntity = "Account_Name"
	ShareByQueue        ShareEntity = "queue"
	ShareByGroupAndUser ShareEntity = "egroup:euser"
)

// NoAccount is the entity of all jobs without an Account_Name.
const NoAccount = "_pbs_account_default"

// Of is the name of a job's entity.
func (e ShareEntity) Of(job *Job) string {
	switch spec := job.Spec; e {
	case ShareByGroup:
		return spec.Group()
	case ShareByProject:
		return spec.ProjectName()
	case ShareByAccount:
		return cmp.Or(spec.Account, NoAccount)
	case ShareByQueue:
		return job.Queue
	case ShareByGroupAndUser:
		return spec.Group() + ":" + spec.User()
	default:
		return spec.User()
	}
}

// FairShare holds the settings of fair share. Zero stands for a default, which
// Effective fills in.
type FairShare struct {
	Entity ShareEntity `json:"entity,omitzero"`
	// Usage is multiplied by DecayFactor, in millionths, at each multiple of
	// DecayTime since the Unix epoch.
	DecayTime   Duration `json:"decay_time,omitzero"`
	DecayFactor int64    `json:"decay_factor,omitzero"`
	// Formula is fairshare_usage_res as typed, and Weights is its meaning.
	Formula string        `json:"formula,omitzero"`
	Weights []UsageWeight `json:"weights,omitzero"`
	// Tree has each parent before its children. The entities that it lacks
	// divide UnknownShares equally, or everything if it is empty.
	Tree          []Share `json:"tree,omitzero"`
	UnknownShares int64   `json:"unknown_shares,omitzero"`
}

// WholeFactor is the DecayFactor that would keep everything.
const WholeFactor = floatScale

// Effective is the settings with their defaults.
func (f FairShare) Effective() FairShare {
	f.Entity = cmp.Or(f.Entity, ShareByUser)
	f.DecayTime, f.DecayFactor = cmp.Or(f.DecayTime, Day), cmp.Or(f.DecayFactor, WholeFactor/2)
	if f.Formula == "" {
		f.Formula, f.Weights = "ncpus*walltime", []UsageWeight{{Resource: ResCPUs, Factor: 1}}
	}
	return f
}

// CountsLike reports whether both settings make the same usage of the same jobs.
func (f FairShare) CountsLike(other FairShare) bool {
	return f.Entity == other.Entity && f.DecayTime == other.DecayTime && f.DecayFactor == other.DecayFactor && slices.Equal(f.Weights, other.Weights)
}

// UsageWeight is what a second of holding a resource adds to usage: Factor for
// each of Value.N. Without a Resource it is for the job as such.
type UsageWeight struct {
	Resource string  `json:"resource,omitzero"`
	Factor   float64 `json:"factor"`
}

// The vertices that every tree of shares has.
const (
	ShareRoot    = "root"
	ShareUnknown = "unknown"
)

// Share is one line of a resource_group file.
type Share struct {
	Name string `json:"name"`
	// ID is only shown.
	ID     int64  `json:"id"`
	Parent string `json:"parent"`
	Shares int64  `json:"shares"`
}
