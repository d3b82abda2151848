package pbs

import (
	"cmp"
	"path"
	"strconv"
	"strings"
)

// OutputFile is the value of -o or -e.
type OutputFile struct {
	Host string `json:"host,omitzero"`
	// Path is as typed. Empty means the default name, and a trailing slash a
	// directory. A relative path starts at the submit directory or, if Host
	// is set, at the home directory.
	Path Text `json:"path,omitzero"`
}

// Stream is a job's standard output or error, by its letter in -j, -k and -R.
type Stream string

// The two streams.
const (
	Stdout Stream = "o"
	Stderr Stream = "e"
)

// Destination is the stream whose file receives this one, after -j.
func (s *Spec) Destination(stream Stream) Stream {
	if s.Join != "" {
		return Stream(s.Join[:1])
	}
	return stream
}

// File is the -o or -e value.
func (s *Spec) File(stream Stream) OutputFile {
	if stream == Stderr {
		return s.Stderr
	}
	return s.Stdout
}

// PathContext is what an output path may depend on besides the job.
type PathContext struct {
	Server string
	// Home is the user's home directory, and JobDir where -k keeps files.
	Home, JobDir string
	// Lookup finds a variable of the job's environment. It may be nil.
	Lookup func(name string) (string, bool)
}

const indexPlaceholder = "^array_index^"

// OutputPath is the file that a stream goes to, before -j. An array's parent
// has ^array_index^ where its subjobs have their index.
func (j *Job) OutputPath(stream Stream, context PathContext) string {
	spec, file := j.Spec, j.Spec.File(stream)
	if strings.Contains(spec.Keep, string(stream)) && !strings.Contains(spec.Keep, "d") {
		return path.Join(context.JobDir, j.defaultFileName(stream))
	}
	if file.Path == "" {
		return path.Join(string(spec.WorkDir), j.defaultFileName(stream))
	}
	name := j.ExpandPath(string(file.Path), context)
	switch {
	case strings.HasSuffix(name, "/") && stream == Stdout:
		name += j.ID.At(context.Server) + ".OU"
	case strings.HasSuffix(name, "/"):
		name += j.ID.At(context.Server) + ".ER"
	case spec.TorqueArray && !strings.HasPrefix(name, "/dev/"):
		name += "-" + j.indexText()
	}
	if path.IsAbs(name) {
		return name
	}
	base := string(spec.WorkDir)
	if file.Host != "" {
		base = context.Home
	}
	// Not path.Join: ".." after a symbolic link is the kernel's to resolve.
	return strings.TrimSuffix(base, "/") + "/" + strings.TrimPrefix(name, "./")
}

func (j *Job) indexText() string {
	if j.ID.IsSubjob() {
		return strconv.Itoa(j.ID.Index())
	}
	return indexPlaceholder
}

func (j *Job) defaultFileName(stream Stream) string {
	name := fileSafe(cmp.Or(j.Spec.FileStem, j.Spec.Name)) + "." + string(stream) + strconv.FormatUint(j.ID.Seq, 10)
	switch {
	case j.ID.Part == 0:
		return name
	case j.Spec.TorqueArray:
		return name + "-" + j.indexText()
	}
	return name + "." + j.indexText()
}

// fileSafe makes a job name fit in one component of a path, with room for
// the suffix within the 255 bytes that file systems allow.
func fileSafe(name string) string {
	const longest = 230
	if len(name) > longest {
		name = strings.ToValidUTF8(name[:longest], "")
	}
	return strings.ReplaceAll(name, "/", "_")
}

// ExpandPath replaces a leading ~/, ^array_index^, $NAME and ${NAME} in a
// path that the user typed. A variable that the job lacks stays as typed.
func (j *Job) ExpandPath(typed string, context PathContext) string {
	var expanded strings.Builder
	if rest, ok := strings.CutPrefix(typed, "~/"); ok && context.Home != "" {
		expanded.WriteString(context.Home)
		typed = "/" + rest
	}
	if j.ID.IsSubjob() {
		typed = strings.ReplaceAll(typed, indexPlaceholder, j.indexText())
	}
	for {
		literal, rest, found := strings.Cut(typed, "$")
		expanded.WriteString(literal)
		if !found {
			return expanded.String()
		}
		name, after := cutVariable(rest)
		if value, ok := j.pathVariable(name, context); ok {
			expanded.WriteString(value)
			typed = after
		} else {
			expanded.WriteByte('$')
			typed = rest
		}
	}
}

// cutVariable splits the text after a dollar sign into a name and the rest.
func cutVariable(text string) (name, rest string) {
	if inner, braced := strings.CutPrefix(text, "{"); braced {
		if name, rest, closed := strings.Cut(inner, "}"); closed {
			return name, rest
		}
		return "", text
	}
	rest = strings.TrimLeft(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_")
	return text[:len(text)-len(rest)], rest
}

func (j *Job) pathVariable(name string, context PathContext) (string, bool) {
	switch name {
	case "PBS_JOBID":
		return j.ID.At(context.Server), true
	case "PBS_JOBNAME":
		return fileSafe(j.Spec.Name), true
	case "PBS_ARRAYID", "PBS_ARRAY_INDEX":
		return j.indexText(), j.ID.Part != 0
	case "PBS_O_WORKDIR":
		return string(j.Spec.WorkDir), true
	case "USER", "LOGNAME":
		return j.Spec.User(), true
	case "HOME":
		return context.Home, context.Home != ""
	}
	if context.Lookup == nil {
		return "", false
	}
	return context.Lookup(name)
}
