package pbs

import "strings"

// ExitDeclined ends a guest that a node has not started, and that goes back to its home.
const ExitDeclined = -30

// BySite is a suspension at the site that runs a lent job.
const BySite Suspender = "site"

// Loan marks a run that another site has. Its slots are named NODE@SITE, which
// no node of this cluster can be.
type Loan struct {
	Site string `json:"site"`
	// Epoch is the site's Gap.Fresh. After a restore it cannot say what became of the run.
	Epoch RunID `json:"epoch,omitzero"`
	// Begun is true once the site has said that the job runs. Until then the run
	// counts for nothing, and the job may come back as it left.
	Begun bool `json:"begun,omitzero"`
}

// Away reports whether the job's present or last run is at another site.
func (j *Job) Away() bool { return j.Run != nil && j.Run.Loan != nil }

// InTransit reports whether the job is lent, and not yet known to run.
func (j *Job) InTransit() bool { return j.Away() && !j.Run.Loan.Begun }

// NodeAt is how home names a node of another site.
func NodeAt(node, site string) string { return node + "@" + site }

// SplitNode undoes NodeAt. The site is empty for a node of this cluster.
func SplitNode(name string) (node, site string) {
	node, site, _ = strings.Cut(name, "@")
	return node, site
}

// Guest marks the record under which this cluster runs one run of another site's job.
type Guest struct {
	// Site, Job, Run, Owner and Host are as at the job's home.
	Site  string `json:"site"`
	Job   JobID  `json:"job"`
	Run   RunID  `json:"run"`
	Owner string `json:"owner"`
	Host  string `json:"host"`
	// Sight, if set, is a folder that the job's user must see for it to start.
	Sight *Landmark `json:"sight,omitzero"`
	// Sending is true once its script has ended. Its parts on other nodes are then stopped.
	Sending bool `json:"sending,omitzero"`
	// Booked is the job's request, once it has given up its room and only has files to send.
	Booked *Request `json:"booked,omitzero"`
	// Recalled is true once home has asked for the run to stop, and Dismissed
	// once it wants no result.
	Recalled  bool `json:"recalled,omitzero"`
	Dismissed bool `json:"dismissed,omitzero"`
}

// ID is the id that the job has for life.
func (g *Guest) ID() string { return g.Job.At(g.Site) }

// Sending reports whether the job is a guest that has only files left to send.
func (j *Job) Sending() bool { return j.Guest != nil && j.Guest.Sending }

// AsSubmitted is the job, and the name of its cluster, as its script knows them.
func (j *Job) AsSubmitted(server string) (*Job, string) {
	if j.Guest == nil {
		return j, server
	}
	job, spec := *j, *j.Spec
	job.ID, job.Spec, spec.Host = j.Guest.Job, &spec, j.Guest.Host
	return &job, j.Guest.Site
}

// NeedsSight reports whether a job may leave only for where its submit directory is.
func (s *Spec) NeedsSight() bool {
	return !s.Roams() && len(s.StageIn)+len(s.StageOut) == 0
}

// Roams reports whether the job says -W peer=True.
func (s *Spec) Roams() bool { return s.Peer != nil && *s.Peer }

// WorkDirLandmark is the submit directory as qsub saw it, or nil.
func (s *Spec) WorkDirLandmark() *Landmark {
	dir := Text(strings.TrimSuffix(string(s.WorkDir), "/") + "/")
	for i := range s.Landmarks {
		if s.Landmarks[i].Path == dir {
			return &s.Landmarks[i]
		}
	}
	return nil
}
