package submit

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/files"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// landmarks describes the folders of this host that the streams and staging go
// to, so that a node can tell whether it sees them.
func landmarks(spec *pbs.Spec, environment pbs.Environment, streams ...pbs.Stream) (marks []pbs.Landmark) {
	job := pbs.Job{ID: pbs.JobID{Seq: unborn}, Spec: new(*spec)}
	job.Spec.Keep, job.Spec.TorqueArray = "", false
	var surveyed []string
	survey := func(host, path string) {
		if known, _, found := strings.Cut(path, strconv.Itoa(unborn)); found {
			path = known[:strings.LastIndexByte(known, '/')+1]
		}
		if !isThisHost(host) || pbs.IsDevice(path) || slices.Contains(surveyed, path) {
			return
		}
		surveyed = append(surveyed, path)
		if mark, found := files.Survey(path); found && !slices.Contains(marks, mark) {
			marks = append(marks, mark)
		}
	}
	for _, stream := range streams {
		file := spec.File(stream)
		typed := string(file.Path)
		if file.Host != "" {
			typed = ":" + typed
		}
		survey(file.Host, job.OutputPath(stream, accountContext(job.Spec, typed, environment.Lookup)))
	}
	for _, file := range slices.Concat(spec.StageIn, spec.StageOut) {
		survey(file.Host, job.StoragePath(file, accountContext(job.Spec, ":", environment.Lookup)))
	}
	return marks
}

// withWorkDir adds the submit directory, which a peer must see to take the job.
func withWorkDir(spec *pbs.Spec, marks []pbs.Landmark) []pbs.Landmark {
	if (&pbs.Spec{WorkDir: spec.WorkDir, Landmarks: marks}).WorkDirLandmark() != nil {
		return marks
	}
	if mark, found := files.Survey(string(spec.WorkDir)); found && !slices.Contains(marks, mark) {
		return append(marks, mark)
	}
	return marks
}

// alteredLandmarks covers just the paths that qalter sets.
func alteredLandmarks(spec *pbs.Spec) []pbs.Landmark {
	workDir, _ := os.Getwd() // checkAlteration has it, if a path needs it
	spec.WorkDir = pbs.Text(workDir)
	return landmarks(spec, nil, slices.DeleteFunc([]pbs.Stream{pbs.Stdout, pbs.Stderr}, func(s pbs.Stream) bool { return spec.File(s).Path == "" })...)
}
