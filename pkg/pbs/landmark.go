package pbs

import (
	"path"
	"slices"
	"strings"
)

// Landmark is what a folder looked like on the host that named it, so that a
// node can tell whether it sees the same one.
type Landmark struct {
	// Path ends with a slash.
	Path  Text   `json:"path"`
	Host  string `json:"host"`
	Inode uint64 `json:"inode"`
	// Device names the file system within one boot of one machine.
	Device string `json:"device"`
	// Share names a network file system alike on all its clients.
	Share string `json:"share,omitzero"`
}

// HostRef names a member of the cluster.
type HostRef struct {
	Name string   `json:"name"`
	Role HostRole `json:"role"`
}

// MaxLandmarks bounds the folders that one job's output and staging may name.
const MaxLandmarks = 256

// AddLandmarks replaces those of the same path.
func (s *Spec) AddLandmarks(marks []Landmark) error {
	for _, mark := range marks {
		if len(mark.Path) > 2*MaxPathBytes || len(mark.Host)+len(mark.Device)+len(mark.Share) > MaxPathBytes {
			return ErrBadValue.Because("the description of folder %.100q is too long", mark.Path)
		}
		s.Landmarks = slices.DeleteFunc(slices.Clone(s.Landmarks), func(old Landmark) bool { return old.Path == mark.Path })
		if s.Landmarks = append(s.Landmarks, mark); len(s.Landmarks) > MaxLandmarks {
			return ErrBadValue.Because("the job's output and staging name more than %d folders: stage a folder that holds them", MaxLandmarks)
		}
	}
	return nil
}

// IsDevice reports whether a path such as /dev/null means the same on any host.
func IsDevice(name string) bool {
	name = path.Clean(name)
	return strings.HasPrefix(name, "/dev/") && !strings.HasPrefix(name+"/", "/dev/shm/")
}

// LandmarkOf returns nil unless HOST:PATH is a file of the submit host. If no
// folder on the way to it was noted, the landmark is one that no node sees.
func (s *Spec) LandmarkOf(host, name string) *Landmark {
	if len(s.Landmarks) == 0 || IsDevice(name) {
		return nil
	}
	here := host == "" || strings.EqualFold(host, "localhost") || SameHost(host, s.Host)
	nearest := new(Landmark)
	for i, mark := range s.Landmarks {
		here = here || SameHost(host, mark.Host)
		if strings.HasPrefix(name+"/", string(mark.Path)) && len(mark.Path) > len(nearest.Path) {
			nearest = &s.Landmarks[i]
		}
	}
	if !here {
		return nil
	}
	return nearest
}

// OutputLandmark is LandmarkOf for the file of a stream, which -k keeps on the node.
func (s *Spec) OutputLandmark(stream Stream, name string) *Landmark {
	if strings.Contains(s.Keep, string(stream)) && !strings.Contains(s.Keep, "d") {
		return nil
	}
	return s.LandmarkOf(s.File(stream).Host, name)
}

// StoragePath is where a staged file is kept.
func (j *Job) StoragePath(file Staging, context PathContext) string {
	name := j.ExpandPath(string(file.Storage), context)
	if path.IsAbs(name) {
		return name
	}
	return strings.TrimSuffix(context.Home, "/") + "/" + name
}
