package conf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/peerbatch/peerbatch/pkg/api"
)

// Publish replaces a file, wholly or not at all, by one that everyone may read.
func Publish(path, content string) error {
	return renameio.WriteFile(path, []byte(content), 0o644, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o644))
}

// OwnFolder makes a daemon's folder if need be, and returns its full path. It
// makes sure that nobody else can put files where the daemon will trust them.
func OwnFolder(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if strings.ContainsAny(dir, "\n\r") {
		return "", fmt.Errorf("--dir %q: choose a name without line breaks", dir)
	}
	var searchable fs.FileMode
	if os.Getuid() == 0 {
		// Every user must reach the socket, and their jobs the node's files.
		syscall.Umask(0o022)
		searchable = 0o011
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", fmt.Errorf("%w: run this as root, or name a folder of your own with --dir", err)
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(dir, &stat); err != nil {
		return "", err
	}
	if int(stat.Uid) != os.Getuid() || stat.Mode&syscall.S_ISVTX != 0 {
		return "", fmt.Errorf("%s is shared or belongs to another user: choose a new folder, or one of your own", dir)
	}
	return dir, os.Chmod(dir, fs.FileMode(stat.Mode).Perm()&^0o022|searchable)
}

// Quote makes one word for a shell.
func Quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// DirFlag is what a daemon's command line needs for that folder.
func DirFlag(dir string) string {
	if dir == ServerDir || dir == MomDir {
		return ""
	}
	return " --dir " + Quote(dir)
}

// ForCommands says where the pbs.conf and the socket of a daemon's folder are.
func ForCommands(dir, cluster string) api.Conf {
	return api.Conf{Path: filepath.Join(dir, "pbs.conf"), Server: cluster, Socket: filepath.Join(dir, "pbs.sock")}
}

func pbsConf(commands api.Conf) (string, error) {
	program, err := os.Executable()
	return fmt.Sprintf("PBS_SERVER=%s\nPBS_SOCKET=%s\nPBS_EXEC=%s\nPBS_HOME=%s\n",
		commands.Server, Quote(commands.Socket), Quote(filepath.Dir(filepath.Dir(program))), Quote(filepath.Dir(commands.Path))), err
}

// WriteForCommands writes the pbs.conf of a daemon's folder.
func WriteForCommands(commands api.Conf) error {
	content, err := pbsConf(commands)
	if old, _ := os.ReadFile(commands.Path); err != nil || string(old) == content {
		return err
	}
	return Publish(commands.Path, content)
}

// Announce leads this host's commands to a daemon that has just been set up,
// and returns what the admin should be told about that. Only a daemon in its
// usual folder goes into the system's pbs.conf, and a node never displaces a
// server there.
func Announce(commands api.Conf) (advice string, err error) {
	dir := filepath.Dir(commands.Path)
	if err := WriteForCommands(commands); err != nil || dir != ServerDir && dir != MomDir {
		return "Commands reach it after: export PBS_CONF_FILE=" + Quote(commands.Path), err
	}
	advice = "Commands reach it through " + api.SystemConfFile + "."
	if present, err := api.ReadConf(api.SystemConfFile); err == nil && dir == MomDir && present.Server == commands.Server && filepath.Dir(present.Socket) == ServerDir {
		if _, err := os.Stat(filepath.Join(ServerDir, serverFile)); err == nil {
			return "Commands go on using this host's server.", nil
		}
	}
	content, err := pbsConf(commands)
	if err != nil {
		return "", err
	}
	old, err := os.ReadFile(api.SystemConfFile)
	if err == nil && !strings.Contains(string(old), "PBS_SOCKET") {
		const kept = api.SystemConfFile + ".before-peerbatch"
		advice, err = advice+" Its earlier content is in "+kept+".", Publish(kept, string(old))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return advice, Publish(api.SystemConfFile, content)
}
