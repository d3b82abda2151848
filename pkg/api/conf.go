package api

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// SystemConfFile is where a host's commands find their daemon.
const SystemConfFile = "/etc/pbs.conf"

// Conf is what commands need of pbs.conf.
type Conf struct {
	// Path is the file that was read.
	Path string
	// Server is PBS_SERVER, the cluster's name.
	Server string
	// Socket is PBS_SOCKET, where this host's daemon listens.
	Socket string
}

// sharedLocalDir is where root's local cluster lives, within every user's reach.
const sharedLocalDir = "/var/lib/peerbatch-local"

// LocalDir is the folder of a "pbsserver local" that was given none.
func LocalDir() string {
	if os.Getuid() == 0 {
		return sharedLocalDir
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(os.Getenv("HOME"), ".local", "state")), "peerbatch")
}

// FindConf reads $PBS_CONF_FILE. Without it, it takes the first that leads to a
// socket of: the user's own local cluster, SystemConfFile, root's local cluster.
func FindConf() (Conf, error) {
	if path := os.Getenv("PBS_CONF_FILE"); path != "" {
		return ReadConf(path)
	}
	var stopped Conf
	var unreadable error
	for _, path := range []string{filepath.Join(LocalDir(), "pbs.conf"), SystemConfFile, filepath.Join(sharedLocalDir, "pbs.conf")} {
		conf, err := ReadConf(path)
		if err == nil {
			if _, err := os.Stat(conf.Socket); err == nil {
				return conf, nil
			}
			stopped = cmp.Or(stopped, conf)
		} else if !errors.Is(err, fs.ErrNotExist) {
			unreadable = err
		}
	}
	if stopped.Socket != "" {
		return stopped, nil
	}
	return Conf{}, cmp.Or(unreadable, fmt.Errorf("there is no %s, so no cluster is known: join one with \"pbsmom join\", start one with \"pbsserver local\", or set PBS_CONF_FILE", SystemConfFile))
}

// ReadConf reads KEY=value lines. Site scripts source the same file, so it may
// have comments, quotes, "export" and keys that mean nothing here.
func ReadConf(path string) (Conf, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return Conf{}, err
	}
	conf := Conf{Path: path}
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\ufeff")) {
		key, value, _ := strings.Cut(line, "=")
		switch strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(key), "export ")) {
		case "PBS_SERVER":
			conf.Server = shellWord(value)
		case "PBS_SOCKET":
			conf.Socket = shellWord(value)
		}
	}
	if conf.Server == "" || conf.Socket == "" {
		lacking := "PBS_SERVER=NAME"
		if conf.Server != "" {
			lacking = "PBS_SOCKET=PATH"
		}
		return Conf{}, fmt.Errorf("%s has no line %s: it must be UTF-8 text with Unix or Windows line ends, as pbsserver init and pbsmom join write it", path, lacking)
	}
	return conf, nil
}

// shellWord is the first word of text without its quotes.
func shellWord(text string) string {
	var word []byte
	var quote byte
	text = strings.TrimSpace(text)
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote == 0 && c == '\\' && i+1 < len(text):
			i++
			word = append(word, text[i])
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && (c == ' ' || c == '\t'):
			return string(word)
		default:
			word = append(word, c)
		}
	}
	return string(word)
}
