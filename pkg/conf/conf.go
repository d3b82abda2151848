// Package conf reads and writes the daemons' configuration files, and the
// pbs.conf by which commands find a daemon.
package conf

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// The daemons' folders, unless they are given others.
const (
	ServerDir = "/var/lib/peerbatch/server"
	MomDir    = "/var/lib/peerbatch/mom"
)

// DefaultPort is PBS's own, so a site's firewall rules carry over.
const DefaultPort = "15001"

// read fills in settings from a TOML file. keys are named in a refusal, and
// missing says how to get the file.
func read[Settings any](path string, settings *Settings, keys, missing string) error {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no %s: %s, or name its folder with --dir", path, missing)
	} else if err != nil {
		return err
	}
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return fmt.Errorf("%s is not UTF-8 text: save it as UTF-8", path)
	}
	err = toml.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff")))).DisallowUnknownFields().Decode(settings)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return fmt.Errorf("%s:%d: there is no setting %q: the settings are %s", path, line, strings.Join(unknown.Errors[0].Key(), "."), keys)
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		return fmt.Errorf("%s is not valid: write each setting once, as NAME = \"text\" in straight quotes, NAME = 4 or NAME = [\"a\", \"b\"]\n%s", path, bad.String())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// setting is a line of a file under its comment. One that is not set shows
// the example, commented out.
func setting[Value any](comment, key string, value Value, set bool, example string) string {
	line := "# " + key + " = " + example + "\n"
	if set {
		encoded, _ := toml.Marshal(map[string]Value{key: value}) // strings and numbers always encode
		line = string(encoded)
	}
	return "\n# " + comment + "\n" + line
}

// Address completes HOST or HOST:PORT.
func Address(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.Trim(text, "[]"), DefaultPort
	}
	number, err := strconv.ParseUint(port, 10, 16)
	ip := net.ParseIP(host)
	const nameCharacters = "abcdefghijklmnopqrstuvwxyz0123456789._-"
	if err != nil || number == 0 || host == "" || ip.IsUnspecified() || ip == nil && strings.Trim(strings.ToLower(host), nameCharacters) != "" {
		return "", fmt.Errorf("%q is no address that other hosts can reach: write one such as 10.0.0.5 or head.example.org:%s", text, DefaultPort)
	}
	return net.JoinHostPort(host, port), nil
}
