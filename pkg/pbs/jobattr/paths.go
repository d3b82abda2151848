package jobattr

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// checkPath lets through any bytes but control characters, since file names
// need not be UTF-8.
func checkPath(path string) error {
	if len(path) > pbs.MaxPathBytes {
		return fmt.Errorf("the path has %d bytes, and the limit is %d", len(path), pbs.MaxPathBytes)
	}
	if strings.ContainsFunc(path, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return errors.New("write a path without control characters")
	}
	return nil
}

func setAbsolute(field *pbs.Text, path string) error {
	if path != "" && !strings.HasPrefix(path, "/") {
		return errors.New("write an absolute path, one that starts with /")
	}
	*field = pbs.Text(path)
	return checkPath(path)
}

// setShell reads PATH[@HOST][,...]. A job has one shell on every node.
func setShell(e edit, value string) error {
	var shell string
	for _, item := range pbs.SplitList(value) {
		if at := strings.LastIndexByte(item, '@'); at >= 0 && isHostName(item[at+1:]) {
			item = item[:at]
		}
		if shell != "" && item != shell {
			return errors.New("a shell for each host is not supported; give one path")
		}
		shell = item
	}
	return setAbsolute(&e.Shell, shell)
}

func isHostName(word string) bool { return pbs.CheckHostName(word) == nil }

// ParseOutput splits [HOST:]PATH. What comes before a colon is a host only if
// it could be the name of one.
func ParseOutput(value string) pbs.OutputFile {
	if host, path, found := strings.Cut(value, ":"); found && isHostName(host) {
		return pbs.OutputFile{Host: host, Path: pbs.Text(path)}
	}
	return pbs.OutputFile{Path: pbs.Text(value)}
}

const lateOutputNote = "an output path was changed while the job ran: that run kept writing to the earlier path"

func setOutput(e edit, field *pbs.OutputFile, value string) error {
	file := ParseOutput(value)
	if file.Host != "" && file.Path == "" {
		return errors.New("write a path after the colon")
	}
	if e.When == WhileRunning && file != *field && !slices.Contains(e.Notes, lateOutputNote) {
		e.Notes = append(slices.Clip(e.Notes), lateOutputNote)
	}
	*field = file
	return checkPath(string(file.Path))
}

// setStaging reads EXEC_PATH@HOST:STORAGE_PATH[,...].
func setStaging(field *[]pbs.Staging, value string) error {
	var files []pbs.Staging
	for _, item := range pbs.SplitList(value) {
		exec, remote, _ := strings.Cut(item, "@")
		host, storage, _ := strings.Cut(remote, ":")
		if exec == "" || storage == "" || !isHostName(host) {
			return errors.New("write EXEC_PATH@HOST:STORAGE_PATH[,...]")
		}
		if err := errors.Join(checkPath(exec), checkPath(storage)); err != nil {
			return err
		}
		files = append(files, pbs.Staging{Exec: pbs.Text(exec), Host: host, Storage: pbs.Text(storage)})
	}
	*field = files
	return nil
}
