package submit

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// resolveDirectories makes -d absolute, and returns PBS_O_WORKDIR.
func resolveDirectories(request *jobscript.Request) (workDir string, err error) {
	workDir, err = os.Getwd()
	if err != nil {
		return "", fmt.Errorf("the current directory cannot be found; change to one that exists: %w", err)
	}
	if setting := request.Find(jobattr.InitDir); setting != nil && setting.Value != "" {
		dir, err := existingDirectory(setting.From, string(setting.Value), workDir)
		if err != nil {
			return "", err
		}
		setting.Value = pbs.Text(dir)
	}
	if request.WorkDir.Value != "" {
		return existingDirectory(request.WorkDir, request.WorkDir.Value, workDir)
	}
	return workDir, nil
}

func existingDirectory(option jobscript.Option, typed, workDir string) (string, error) {
	job := pbs.Job{Spec: &pbs.Spec{WorkDir: pbs.Text(workDir)}}
	dir := job.ExpandPath(typed+"/", accountContext(job.Spec, typed, os.LookupEnv))
	if !filepath.IsAbs(dir) {
		dir = workDir + "/" + dir
	}
	err := unix.Access(dir, unix.X_OK)
	if err == nil && strings.Contains(dir, "/../") {
		// ".." after a symbolic link leads where the kernel says, not where the text does.
		dir, err = filepath.EvalSymlinks(dir)
	}
	switch {
	case err == nil:
		return filepath.Clean(dir), nil
	case option.Letter == 'w' && strings.Contains(typed, "="):
		return "", option.Illegal("%q is no directory; attributes are set with -W", pbs.Excerpt(typed))
	}
	return "", option.Origin.Errorf(jobscript.StatusFailure, "cannot use the directory %q of -%c: %v; create it, or name another", pbs.Excerpt(typed), option.Letter, err)
}
