package submit

import (
	"fmt"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// variables keeps each name once, in the order in which names first came.
type variables struct {
	names  []string
	values map[string]string
}

func (v *variables) set(name, value string) {
	if _, has := v.values[name]; !has {
		v.names = append(v.names, name)
	}
	v.values[name] = value
}

// originPrefix starts the variables that say where a job came from. Neither
// -v nor -V can set them.
const originPrefix = "PBS_O_"

// jobEnvironment is the PBS_O_ variables, then all of qsub's own for -V, then
// those of -v.
func jobEnvironment(request *jobscript.Request, own []string) (pbs.Environment, error) {
	inherited := variables{values: make(map[string]string, len(own))}
	for _, entry := range own {
		// As for getenv, the first of two entries with one name counts.
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" {
			if _, twice := inherited.values[name]; !twice {
				inherited.set(name, value)
			}
		}
	}
	job := variables{values: map[string]string{}}
	for _, name := range []string{"HOME", "LANG", "LOGNAME", "PATH", "MAIL", "SHELL", "TZ"} {
		if value, set := inherited.values[name]; set {
			job.set(originPrefix+name, value)
		}
	}
	for _, name := range inherited.names {
		if request.ExportAll && !strings.HasPrefix(name, originPrefix) {
			job.set(name, inherited.values[name])
		}
	}
	if err := job.addListed(request, inherited.values); err != nil {
		return nil, err
	}
	return job.encode()
}

// addListed applies -v. A bare name that is not set is a mistake, unless
// another -v gives it a value.
func (v *variables) addListed(request *jobscript.Request, inherited map[string]string) error {
	var missing []jobscript.Variable
	for _, variable := range request.Variables {
		value, set := inherited[variable.Name]
		switch {
		case strings.HasPrefix(variable.Name, originPrefix):
			request.Notef(variable.Origin, "-v cannot set %s", pbs.Excerpt(variable.Name))
		case !variable.Inherit:
			v.set(variable.Name, variable.Value)
		case set:
			v.set(variable.Name, value)
		default:
			missing = append(missing, variable)
		}
	}
	for _, variable := range missing {
		if _, given := v.values[variable.Name]; !given {
			return variable.Origin.Errorf(jobscript.StatusFailure,
				`cannot send environment with the job: %q is not set; export it, write NAME=VALUE, or quote a value that has commas: -v "A='x,y'"`, pbs.Excerpt(variable.Name))
		}
	}
	return nil
}

func (v *variables) encode() (pbs.Environment, error) {
	var environment pbs.Environment
	for _, name := range v.names {
		if size := len(name) + 1 + len(v.values[name]); size > pbs.MaxStringBytes {
			return nil, fmt.Errorf("cannot send environment with the job: %q has %d bytes, and the limit is %d; pass it in a file", pbs.Excerpt(name), size, pbs.MaxStringBytes)
		}
		if environment = environment.With(name, v.values[name]); len(environment) > pbs.MaxEnvironmentBytes {
			return nil, fmt.Errorf("cannot send environment with the job: it has more than %s; name the variables that the job needs with -v in place of -V", pbs.FormatSize(pbs.MaxEnvironmentBytes))
		}
	}
	return environment, nil
}
