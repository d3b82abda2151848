package submit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// unborn is the number of a job that has none yet. No real path holds it, so
// it marks the parts of a path that depend on the job's id.
const unborn = math.MaxInt64

// withoutNumber shows a path of a job that has no number yet.
func withoutNumber(path string) string {
	return strings.ReplaceAll(path, strconv.Itoa(unborn), "<number>")
}

// pathError is an output path that cannot be written.
type pathError struct{ error }

// accountContext is what a typed path may depend on. Few paths need the
// account, and looking it up reads a file.
func accountContext(spec *pbs.Spec, typed string, lookup func(string) (string, bool)) pbs.PathContext {
	context := pbs.PathContext{Lookup: lookup}
	if strings.ContainsAny(typed, "~$:") {
		if account, err := user.Current(); err == nil {
			spec.Owner, context.Home = account.Username, account.HomeDir
		}
	}
	return context
}

func isThisHost(name string) bool {
	if name == "" || strings.EqualFold(name, "localhost") {
		return true
	}
	host, err := os.Hostname()
	return err == nil && pbs.SameHost(name, host)
}

func outputAttribute(stream pbs.Stream) string {
	if stream == pbs.Stderr {
		return jobattr.ErrorPath
	}
	return jobattr.OutputPath
}

// output is where one stream of a job that is not yet submitted would go.
type output struct {
	stream pbs.Stream
	spec   pbs.Spec
	// setting is nil for the default path.
	setting *jobscript.Setting
	context pbs.PathContext
}

// findOutput gives a path that names an existing directory its trailing
// slash. It returns nil for a path on another host.
func findOutput(stream pbs.Stream, spec *pbs.Spec, request *jobscript.Request, environment pbs.Environment) *output {
	o := &output{stream: stream, spec: *spec, setting: request.Find(outputAttribute(stream))}
	file := &o.spec.Stdout
	if stream == pbs.Stderr {
		file = &o.spec.Stderr
	}
	if !isThisHost(file.Host) {
		return nil
	}
	if file.Path == "" {
		return o
	}
	o.context = accountContext(&o.spec, string(o.setting.Value), environment.Lookup)
	plain := pbs.Job{ID: pbs.JobID{Seq: unborn}, Spec: new(o.spec)}
	plain.Spec.TorqueArray, plain.Spec.Keep = false, ""
	if info, err := os.Stat(plain.OutputPath(stream, o.context)); err == nil && info.IsDir() || file.Path == "~" {
		file.Path, o.setting.Value = file.Path+"/", o.setting.Value+"/"
	}
	return o
}

// checkOutputs refuses a job whose output could not be written. It creates nothing.
func checkOutputs(spec *pbs.Spec, request *jobscript.Request, environment pbs.Environment) error {
	for _, stream := range []pbs.Stream{pbs.Stdout, pbs.Stderr} {
		o := findOutput(stream, spec, request, environment)
		switch {
		case spec.Destination(stream) != stream:
		case o == nil:
			request.Notef(request.Find(outputAttribute(stream)).From.Origin, "-%s is not copied to %s: the job's node writes that path itself", stream, spec.File(stream).Host)
		case strings.Contains(spec.Keep, string(stream)) && !strings.Contains(spec.Keep, "d"):
			if o.setting != nil {
				request.Notef(o.setting.From.Origin, "-%s did not apply, because -k %s keeps the file in the home directory; -k %[2]sd would use it", stream, spec.Keep)
			}
		// What another account may write is not for this one to say.
		case spec.RunAs != "" && !isSelf(spec.RunAs):
		default:
			if err := cmp.Or(o.checkVariables(request), o.check(request)); err != nil {
				return err
			}
		}
	}
	return nil
}

// setByNode reports whether a job may have the variable without -v or -V.
func setByNode(name string) bool {
	return strings.HasPrefix(name, "PBS_") || slices.Contains([]string{"NCPUS", "OMP_NUM_THREADS", "ENVIRONMENT", "SHELL", "PATH"}, name)
}

// checkVariables looks for a variable that the job will not have. It stays in
// the path as typed, so a job whose directory is named by one could not start.
func (o *output) checkVariables(request *jobscript.Request) error {
	if o.context.Lookup == nil {
		return nil
	}
	var missing string
	context := o.context
	context.Lookup = func(name string) (string, bool) {
		value, found := o.context.Lookup(name)
		if !found && !setByNode(name) {
			missing = cmp.Or(missing, pbs.Excerpt(name))
		}
		return value, found
	}
	job := pbs.Job{ID: pbs.JobID{Seq: unborn}, Spec: &o.spec}
	dir := filepath.Dir(job.OutputPath(o.stream, context))
	if missing == "" {
		return nil
	}
	origin := o.setting.From.Origin
	if (strings.Contains(dir, "$"+missing) || strings.Contains(dir, "${"+missing)) && unix.Access(dir, unix.X_OK) != nil {
		return &pathError{fmt.Errorf("cannot write %s to %q: the job has no variable %s; pass it with -v %[3]s, or write the directory out%s",
			outputAttribute(o.stream), pbs.Excerpt(string(o.setting.Value)), jobscript.Printable(missing, '?'), origin)}
	}
	request.Notef(origin, "$%s in -%s stays as typed, since the job has no such variable; pass it with -v %[1]s", missing, o.stream)
	return nil
}

func isSelf(name string) bool {
	account, err := user.Current()
	return err == nil && account.Username == name
}

func (o *output) check(request *jobscript.Request) error {
	job := pbs.Job{ID: pbs.JobID{Seq: unborn}, Spec: &o.spec}
	if len(o.spec.Indices) > 0 {
		job.ID = pbs.ArrayID(unborn)
	}
	culprit, err := checkWritable(job.OutputPath(o.stream, o.context))
	if err == nil {
		return nil
	}
	var origin jobscript.Origin
	typed, fix := "the default file", "submit from another directory, or give -"+string(o.stream)+" PATH"
	if o.setting != nil {
		origin, typed, fix = o.setting.From.Origin, strconv.Quote(pbs.Excerpt(string(o.setting.Value))), "name another path"
	}
	if errors.Is(err, fs.ErrNotExist) && len(o.spec.Depend) > 0 {
		request.Notef(origin, "the directory %s does not exist, and must by the time the job starts", pbs.Excerpt(culprit))
		return nil
	} else if errors.Is(err, fs.ErrNotExist) {
		fix = "create the directory first"
	}
	return &pathError{fmt.Errorf("cannot write %s to %s: %q: %w; %s%s", outputAttribute(o.stream), typed, pbs.Excerpt(withoutNumber(culprit)), err, fix, origin)}
}

// checkWritable checks a path as far as it is known before the job runs, and
// returns the part of it that is at fault.
func checkWritable(path string) (culprit string, err error) {
	known := path
	for _, mark := range []string{"$", "^array_index^", strconv.Itoa(unborn)} {
		known, _, _ = strings.Cut(known, mark)
	}
	dir := known[:strings.LastIndexByte(known, '/')+1]
	switch unknown := path[len(known):]; {
	// A variable that only the job has may hold slashes, even the first.
	case strings.Contains(unknown, "/") || strings.HasPrefix(unknown, "$") && known == dir:
		return dir, unix.Access(dir, unix.X_OK)
	case unknown == "":
		if err := unix.Access(path, unix.W_OK); !errors.Is(err, syscall.ENOENT) {
			return path, err
		}
	}
	return dir, unix.Access(dir, unix.W_OK|unix.X_OK)
}
