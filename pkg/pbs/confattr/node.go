package confattr

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const defaultShared pbs.Sharing = "default_shared"

func nodeObject() object[pbs.Node] {
	type node = pbs.Node
	comment := text(func(n *node) *string { return &n.Comment }, nil)
	return object[node]{
		kind: pbs.NodeObject,
		attributes: []attribute[node]{
			{"Mom", manager, field[node]{write: writeMom}},
			{"state", operator, field[node]{read: readState, write: writeState}},
			{"resources_available", operator, nodeResources()},
			{"queue", manager, text(func(n *node) *string { return &n.Queue }, checkQueue)},
			{"Priority", operator, amount(func(n *node) *int { return &n.Priority }, pbs.KindLong, 0, math.MinInt32, math.MaxInt32)},
			{"comment", operator, comment},
			{"resv_enable", manager, enabledUnless(func(n *node) *bool { return &n.NoReservations })},
			{"sharing", manager, field[node]{read: readSharing, write: writeSharing}},
			{"speed", operator, nodeSpeed()},
			{"np", operator, nodeCount(pbs.ResCPUs)},
			{"gpus", operator, nodeCount(pbs.ResGPUs)},
			{"properties", operator, field[node]{write: writeProperties}},
			{"note", operator, comment.alias()},
		},
		readOnly: "jobs resources_assigned processor measured_speed outside_load",
		dropped:  droppedFromNode(),
	}
}

func writeMom(e *edit, node *pbs.Node, setting pbs.Setting) error {
	if setting.Op != pbs.Unset && !pbs.NamesCluster(string(setting.Value), node.Name, node.Mom) {
		e.drop(setting.Name, "a node is served by the pbsmom that joins under the node's own name, and a host has one vnode")
	}
	return nil
}

// readState gives only the part of the state that an administrator sets.
func readState(node *pbs.Node) []pbs.Attribute {
	if node.Offline {
		return one(pbs.String("offline"))
	}
	return one(pbs.String("free"))
}

// writeState also takes the states that a dump shows for a busy or absent node.
func writeState(e *edit, node *pbs.Node, setting pbs.Setting) error {
	const observed = "free down job-busy job-exclusive job-sharing resv-exclusive reserve state-unknown unknown stale " +
		"busy maintenance provisioning wait-provisioning unresolvable sleep time-shared"
	states := pbs.SplitList(strings.ToLower(string(setting.Value)))
	for _, state := range states {
		if state != "offline" && !slices.Contains(strings.Fields(observed), state) {
			return fmt.Errorf("%.100q is no state: write offline or free", state)
		}
	}
	offline := slices.Contains(states, "offline")
	if slices.Contains(states, "down") && !offline && setting.Op != pbs.Subtract {
		e.drop("state = down", "a node is down while its pbsmom is away; state = offline keeps jobs off it")
		return nil
	}
	switch {
	case setting.Op == pbs.Assign || setting.Op == pbs.Unset:
		node.Offline = offline
	case offline:
		node.Offline = setting.Op == pbs.Add
	}
	return nil
}

func readSharing(node *pbs.Node) []pbs.Attribute {
	return one(pbs.String(string(cmp.Or(node.Sharing, defaultShared))))
}

func writeSharing(_ *edit, node *pbs.Node, setting pbs.Setting) (err error) {
	sharing := defaultShared
	if setting.Op != pbs.Unset {
		sharing, err = choose(setting, defaultShared, pbs.DefaultExcl, pbs.DefaultExclHost, pbs.ForceExcl, pbs.ForceExclHost, pbs.IgnoreExcl)
	}
	if node.Sharing = sharing; sharing == defaultShared {
		node.Sharing = pbs.DefaultShared
	}
	return err
}

// nodeResources edits what overrides the detected amounts; += and -= start from those.
func nodeResources() field[pbs.Node] {
	plain := resources(func(n *pbs.Node) *pbs.Resources { return &n.Configured }, nil)
	overriding := plain
	overriding.write = func(e *edit, node *pbs.Node, setting pbs.Setting) error {
		def, _ := FindResource(e.config, setting.Resource)
		switch {
		case strings.HasPrefix(string(setting.Value), "@"):
			e.drop(setting.FullName(), "a resource cannot be borrowed from another vnode")
			return nil
		case (def.Name == pbs.ResHost || def.Name == pbs.ResVnode) && string(setting.Value) == node.Name:
			setting.Op = pbs.Unset
		case setting.Op == pbs.Add || setting.Op == pbs.Subtract:
			if value, ok := node.Available().Get(def.Name); ok {
				node.Configured = node.Configured.With(def.Name, value)
			}
		}
		return plain.write(e, node, setting)
	}
	return overriding
}

// nodeCount is Torque's name for one of a node's resources.
func nodeCount(resource string) field[pbs.Node] {
	return field[pbs.Node]{write: func(e *edit, node *pbs.Node, setting pbs.Setting) error {
		setting.Resource = resource
		return nodeResources().write(e, node, setting)
	}}
}

// writeProperties treats a node's boolean resources as Torque's properties.
func writeProperties(e *edit, node *pbs.Node, setting pbs.Setting) error {
	if setting.Op == pbs.Assign || setting.Op == pbs.Unset {
		node.Configured = slices.DeleteFunc(slices.Clone(node.Configured), func(r pbs.Resource) bool { return r.Kind == pbs.KindBool })
	}
	for _, name := range pbs.SplitList(setting.Value) {
		if def, ok := e.property(setting, name); ok && setting.Op == pbs.Subtract {
			node.Configured = node.Configured.Without(def.Name)
		} else if ok {
			node.Configured = node.Configured.With(def.Name, pbs.Bool(true))
		}
	}
	return nil
}
