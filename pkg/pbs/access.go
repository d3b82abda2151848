package pbs

import (
	"path"
	"slices"
	"strings"
)

// Role is how much a caller may do.
type Role int

// The roles, each with the rights of those before it.
const (
	UserRole Role = iota
	OperatorRole
	ManagerRole
)

// Caller is who sent a request, as the kernel told the daemon.
type Caller struct {
	User string `json:"user"`
	// Groups has the login group first.
	Groups []string `json:"groups,omitzero"`
	Host   string   `json:"host"`
	// Root is true for user id 0, whatever its name.
	Root bool `json:"root,omitzero"`
	Role Role `json:"role,omitzero"`
	// OnNode is true if only a compute node vouches for the caller.
	OnNode bool `json:"on_node,omitzero"`
}

func (c Caller) String() string { return c.User + "@" + c.Host }

// Owns reports whether the job is the caller's own. A caller without a name owns none.
func (c Caller) Owns(spec *Spec) bool { return c.User == spec.Owner || c.User == spec.User() }

// AccessList is entries [+|-]NAME[@HOST], or [+|-]HOST in a list of hosts.
// The first entry that matches decides, and * is a wildcard.
type AccessList []string

// Admits reports whether the list lets in someone on that host who goes by
// any of the names. A list with no matching entry does not.
func (l AccessList) Admits(host string, names ...string) bool {
	for _, entry := range l {
		pattern, hostPattern, _ := strings.Cut(strings.TrimLeft(entry, "+-"), "@")
		named := pattern == "" || slices.ContainsFunc(names, func(name string) bool { return wildcard(pattern, name) })
		if named && (hostPattern == "" || hostMatches(hostPattern, host)) {
			return !strings.HasPrefix(entry, "-")
		}
	}
	return false
}

// AdmitsHost is Admits for a list of hosts.
func (l AccessList) AdmitsHost(host string) bool {
	for _, entry := range l {
		if pattern := strings.TrimLeft(entry, "+-"); pattern == "" || hostMatches(pattern, host) {
			return !strings.HasPrefix(entry, "-")
		}
	}
	return false
}

func wildcard(pattern, name string) bool {
	matched, err := path.Match(pattern, name)
	return pattern == name || matched && err == nil
}

func hostMatches(pattern, host string) bool {
	return wildcard(strings.ToLower(pattern), strings.ToLower(host)) || SameHost(pattern, host)
}

// SameHost reports whether two names are equal but for case, or one is the
// other with a domain. Nothing here asks DNS.
func SameHost(a, b string) bool {
	a, b = strings.ToLower(a), strings.ToLower(b)
	return a == b || strings.HasPrefix(a, b+".") || strings.HasPrefix(b, a+".")
}

// ACL is an access list with its switch.
type ACL struct {
	Enabled bool       `json:"enabled,omitzero"`
	Entries AccessList `json:"entries,omitzero"`
}
