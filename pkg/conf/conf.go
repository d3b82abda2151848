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

// read fills in settings from a TOML file. examples has one of each setting,
// and missing says how to get the file.
func read[Settings any](path string, settings *Settings, examples, missing string) error {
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
		return fmt.Errorf("%s:%d: there is no setting %q: the settings are, for example: %s", path, line, strings.Join(unknown.Errors[0].Key(), "."), examples)
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		// Quoting the line shows characters that an editor does not.
		number, _ := bad.Position()
		line := strings.TrimSuffix(strings.Split(string(text), "\n")[number-1], "\r")
		return fmt.Errorf("%s:%d: cannot read %+.100q (%s): write each setting once, on a line of its own, as in: %s",
			path, number, line, strings.TrimPrefix(bad.Error(), "toml: "), examples)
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
	if ip := net.ParseIP(host); !isPort(port) || ip.IsUnspecified() || ip == nil && !isName(host) {
		return "", fmt.Errorf("%q is no address that other hosts can reach: write one such as 10.0.0.5 or head.example.org:%s", text, DefaultPort)
	}
	return net.JoinHostPort(host, port), nil
}

func isPort(text string) bool {
	number, err := strconv.ParseUint(text, 10, 16)
	return err == nil && number > 0
}

// isName takes digits and dots alone for a mistyped IP address.
func isName(host string) bool {
	const numeric = "0123456789."
	return strings.Trim(host, numeric) != "" && strings.Trim(strings.ToLower(host), numeric+"abcdefghijklmnopqrstuvwxyz_-") == ""
}
