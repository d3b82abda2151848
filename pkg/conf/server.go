package conf

import (
	"fmt"
	"net"
	"path/filepath"
)

const serverFile = "pbsserver.toml"

// Server is pbsserver.toml.
type Server struct {
	Address string `toml:"address"`
	Listen  string `toml:"listen"`
}

// ReadServer reads the file in a server's folder, and fills in the defaults.
func ReadServer(dir string) (settings Server, err error) {
	path := filepath.Join(dir, serverFile)
	const examples = `address = "10.0.0.5", listen = ":` + DefaultPort + `"`
	if err := read(path, &settings, examples, "create a server with pbsserver init or pbsserver join"); err != nil {
		return settings, err
	}
	if settings.Address == "" {
		return settings, fmt.Errorf(`%s has no address: add a line such as address = "10.0.0.5:%s"`, path, DefaultPort)
	}
	if settings.Address, err = Address(settings.Address); err != nil {
		return settings, fmt.Errorf("%s: address: %w", path, err)
	}
	if settings.Listen == "" {
		settings.Listen = settings.Address
		// What a name resolves to here says nothing about how others get here.
		if host, port, _ := net.SplitHostPort(settings.Address); net.ParseIP(host) == nil {
			settings.Listen = ":" + port
		}
	} else if _, port, err := net.SplitHostPort(settings.Listen); err != nil || !isPort(port) {
		return settings, fmt.Errorf("%s: listen = %q: write ADDRESS:PORT, or :PORT for every address", path, settings.Listen)
	}
	return settings, nil
}

// Write puts the file in a server's folder.
func (s Server) Write(dir string) error {
	return Publish(filepath.Join(dir, serverFile), "# Read when pbsserver starts. What concerns the whole cluster is set with qmgr.\n"+
		setting("Where nodes and other servers reach this server.", "address", s.Address, true, "")+
		setting("Where it listens. The default is the address or, if that is a name, its port on every address.", "listen", s.Listen, s.Listen != "", `":`+DefaultPort+`"`))
}
