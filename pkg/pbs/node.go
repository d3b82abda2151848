package pbs

import (
	"fmt"
	"slices"
	"strings"
)

// Sharing is a node's rule on exclusive use, spelt as in qmgr.
type Sharing string

// The sharing rules. A node has one vnode, so the exclhost forms equal the excl ones.
const (
	DefaultShared   Sharing = ""
	DefaultExcl     Sharing = "default_excl"
	DefaultExclHost Sharing = "default_exclhost"
	ForceExcl       Sharing = "force_excl"
	ForceExclHost   Sharing = "force_exclhost"
	IgnoreExcl      Sharing = "ignore_excl"
)

// Node is a machine that runs jobs.
type Node struct {
	Name string `json:"name"`
	// Mom is the host name that the node's daemon reported.
	Mom string `json:"mom,omitzero"`
	// Up is true while the node's daemon is connected.
	Up bool `json:"up,omitzero"`
	// Journal names the node's record of its runs. A node that comes back
	// with another one cannot say whether its earlier runs started.
	Journal string `json:"journal,omitzero"`
	// Detected is what the node reported; Configured, set by qmgr, overrides it.
	Detected   Resources `json:"detected,omitzero"`
	Configured Resources `json:"configured,omitzero"`

	Condition Condition `json:"condition,omitzero"`
	// Strays are runs from a past that a restore has lost. They go on to their
	// end, and the node takes no jobs meanwhile.
	Strays []NotedRun `json:"strays,omitzero"`
	// FailedStarts counts the latest runs that the node could not start, and
	// FailedFor is the user of the last.
	FailedStarts int    `json:"failed_starts,omitzero"`
	FailedFor    string `json:"failed_for,omitzero"`

	Offline bool   `json:"offline,omitzero"`
	Comment string `json:"comment,omitzero"`
	// Queue ties the node to one queue, whose jobs then use only such nodes.
	Queue    string  `json:"queue,omitzero"`
	Priority int     `json:"priority,omitzero"`
	Sharing  Sharing `json:"sharing,omitzero"`
	// NoReservations is resv_enable = False.
	NoReservations bool `json:"no_reservations,omitzero"`

	// Speed is as declared, or 0 to have it measured.
	Speed Speed `json:"speed,omitzero"`
	Pace  Pace  `json:"pace,omitzero"`

	StateChanged Time `json:"state_changed,omitzero"`
	LastUsed     Time `json:"last_used,omitzero"`
}

// HasStray reports whether that run is one of the Strays.
func (n *Node) HasStray(run RunID) bool {
	return slices.ContainsFunc(n.Strays, func(stray NotedRun) bool { return stray.ID == run })
}

// Available is resources_available.
func (n *Node) Available() Resources {
	available := n.Detected.With(ResHost, String(n.Name)).With(ResVnode, String(n.Name))
	for _, resource := range n.Configured {
		available = available.With(resource.Name, resource.Value)
	}
	return available
}

// ExclusiveFor reports whether a job placed so gets the node to itself.
func (n *Node) ExclusiveFor(place Place) bool {
	switch n.Sharing {
	case ForceExcl, ForceExclHost:
		return true
	case IgnoreExcl:
		return false
	case DefaultExcl, DefaultExclHost:
		return !place.Shared
	}
	return place.Exclusive
}

// CheckHostName refuses a name for a node or a cluster that would be unsafe
// in a job id, a path or exec_host.
func CheckHostName(name string) error {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if name == "" || len(name) > 128 || !strings.Contains(alphanumeric, name[:1]) || strings.Trim(name, alphanumeric+"._-") != "" {
		return fmt.Errorf("the name %q must start with a letter or digit and hold at most 128 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}
