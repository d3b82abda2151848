package pbs

// LimitKind says which jobs a limit counts, by its qmgr name.
type LimitKind string

// The kinds of limit. Each subjob counts as a job.
const (
	// LimitRunning counts running and suspended jobs, and keeps others waiting.
	LimitRunning LimitKind = "max_run"
	// LimitSoft counts running jobs, which give way to others while it is exceeded.
	LimitSoft LimitKind = "max_run_soft"
	// LimitPresent counts all unfinished jobs, and refuses new ones.
	LimitPresent LimitKind = "max_queued"
	// LimitWaiting counts jobs that have not started, and refuses new ones.
	LimitWaiting LimitKind = "queued_jobs_threshold"
)

// ForResources is the name of the limits of this kind that sum a resource.
func (k LimitKind) ForResources() string {
	if k == LimitSoft {
		return "max_run_res_soft"
	}
	return string(k) + "_res"
}

// Entity is who a limit is on, by its letter in [u:NAME=N].
type Entity string

// The entities.
const (
	Everyone    Entity = "o"
	EachUser    Entity = "u"
	EachGroup   Entity = "g"
	EachProject Entity = "p"
)

// Names that stand for more than one user, group or project.
const (
	// Generic limits each one separately, unless an entry names it.
	Generic = "PBS_GENERIC"
	// All is the name that goes with Everyone.
	All = "PBS_ALL"
)

// Limit is one entry such as max_run_res.ncpus = [u:alice=256].
type Limit struct {
	Kind LimitKind `json:"kind"`
	// Resource is what is summed; empty counts jobs.
	Resource string `json:"resource,omitzero"`
	Entity   Entity `json:"entity"`
	Name     string `json:"name"`
	Max      Value  `json:"max"`
	// OldStyle is the plain attribute that set the entry, such as
	// "max_queuable", if one did.
	OldStyle string `json:"old_style,omitzero"`
}

// Attribute is the qmgr name that the limit goes by.
func (l Limit) Attribute() string {
	switch {
	case l.OldStyle != "" && l.Resource != "":
		return l.OldStyle + "." + l.Resource
	case l.OldStyle != "":
		return l.OldStyle
	case l.Resource != "":
		return l.Kind.ForResources() + "." + l.Resource
	}
	return string(l.Kind)
}

// Of is the user, group or project of a job that the entity stands for.
func (e Entity) Of(spec *Spec) string {
	switch e {
	case EachUser:
		return spec.User()
	case EachGroup:
		return spec.Group()
	case EachProject:
		return spec.ProjectName()
	}
	return All
}
