// Package sitescript checks and runs the programs that a site gives the daemons.
package sitescript

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"
)

// SearchPath is the PATH of a site's programs.
const SearchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Check refuses a program that anyone but root and the daemon's own user could
// change or replace.
func Check(path string) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf("%q is no full path", path)
	}
	if err := checkWay(path); err != nil {
		return err
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o100 == 0 {
		return fmt.Errorf("%s is not an executable file: name one, or run chmod +x on it", path)
	}
	return nil
}

// checkWay takes the steps that the kernel would, through every link.
func checkWay(path string) error {
	const mostLinks = 40
	reached, ahead := "/", strings.Split(path, "/")
	for links := 0; len(ahead) > 0; {
		step := filepath.Join(reached, ahead[0])
		ahead = ahead[1:]
		info, err := os.Lstat(step)
		if err != nil {
			return err
		}
		if err := checkOwner(step, info); err != nil {
			return err
		}
		if info.Mode()&os.ModeSymlink == 0 {
			reached = step
			continue
		}
		target, err := os.Readlink(step)
		if links++; err != nil || links > mostLinks {
			return fmt.Errorf("cannot follow the link %s", step)
		}
		if ahead = append(strings.Split(target, "/"), ahead...); filepath.IsAbs(target) {
			reached = "/"
		}
	}
	return nil
}

func checkOwner(path string, info os.FileInfo) error {
	if uid := int(info.Sys().(*syscall.Stat_t).Uid); uid != 0 && uid != os.Geteuid() {
		return fmt.Errorf("%s belongs to uid %d: give it to root with chown", path, uid)
	}
	// In a sticky folder, others cannot replace what is not theirs.
	guarded := info.Mode()&os.ModeSymlink != 0 || info.IsDir() && info.Mode()&os.ModeSticky != 0
	if info.Mode()&0o022 != 0 && !guarded {
		return fmt.Errorf("%s can be written by others than its owner: run chmod go-w on it", path)
	}
	return nil
}

// OneLine makes what a program printed fit for a record and a terminal.
func OneLine(printed string) string {
	const most = 300
	line := strings.Join(strings.FieldsFunc(printed, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }), " ")
	if len(line) > most {
		line = line[:most] + "..."
	}
	return strings.ToValidUTF8(line, "")
}

// Explain adds to a problem the last line of the first output that has any.
func Explain(problem string, outputs ...[]byte) string {
	for _, output := range outputs {
		text := strings.TrimSpace(string(output))
		if line := OneLine(text[strings.LastIndexByte(text, '\n')+1:]); line != "" {
			return problem + ": " + line
		}
	}
	return problem
}

// Ending says how a program that failed has ended.
func Ending(status syscall.WaitStatus) string {
	if status.Signaled() {
		return fmt.Sprintf("was killed by signal %d", status.Signal())
	}
	return fmt.Sprintf("exited with status %d", status.ExitStatus())
}
