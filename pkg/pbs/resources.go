package pbs

import (
	"slices"
	"strings"
)

// Resource is a named value: asked for, available or assigned.
type Resource struct {
	Name string `json:"name"`
	Value
}

// Resources is a list sorted by name. Its methods never modify it.
type Resources []Resource

func (r Resources) find(name string) (int, bool) {
	return slices.BinarySearchFunc(r, name, func(have Resource, name string) int { return strings.Compare(have.Name, name) })
}

// Get returns the named value, if there is one.
func (r Resources) Get(name string) (Value, bool) {
	// Lists are short, and most names differ in length.
	for at := range r {
		if r[at].Name == name {
			return r[at].Value, true
		}
	}
	return Value{}, false
}

// N is the named amount, or 0.
func (r Resources) N(name string) int64 {
	value, _ := r.Get(name)
	return value.N
}

// With is the list with name set to value.
func (r Resources) With(name string, value Value) Resources {
	at, found := r.find(name)
	rest := r[at:]
	if found {
		rest = rest[1:]
	}
	return slices.Concat(r[:at], Resources{{Name: name, Value: value}}, rest)
}

// Without is the list less the named resource.
func (r Resources) Without(name string) Resources {
	if at, found := r.find(name); found {
		return slices.Concat(r[:at], r[at+1:])
	}
	return r
}

// ResourceDef declares a resource.
type ResourceDef struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Flags has qmgr's letters: h asked for per chunk, n consumed on each
	// node, f consumed on the first node only, q consumed at queue and server
	// level, r read-only and i invisible to users.
	Flags string `json:"flags,omitzero"`
}

// PerChunk reports whether the resource belongs inside select.
func (d ResourceDef) PerChunk() bool { return strings.Contains(d.Flags, "h") }

// ConsumedBy reports whether the job's chunk with that number (from 0) uses
// the resource up on its node.
func (d ResourceDef) ConsumedBy(chunk int) bool {
	return strings.Contains(d.Flags, "n") || chunk == 0 && strings.Contains(d.Flags, "f")
}

// Pooled reports whether running jobs use up what a queue or the server has
// available of the resource.
func (d ResourceDef) Pooled() bool { return d.Kind.Numeric() && strings.ContainsAny(d.Flags, "qnf") }

// Restricted reports whether only operators and managers may ask for it.
func (d ResourceDef) Restricted() bool { return strings.ContainsAny(d.Flags, "ri") }

// Invisible reports whether it is hidden from ordinary users.
func (d ResourceDef) Invisible() bool { return strings.Contains(d.Flags, "i") }

// Names of the built-in resources that the daemons act on.
const (
	ResArch       = "arch"
	ResCPUTime    = "cput"
	ResFile       = "file"
	ResHost       = "host"
	ResMem        = "mem"
	ResMPIProcs   = "mpiprocs"
	ResCPUs       = "ncpus"
	ResGPUs       = "ngpus"
	ResNice       = "nice"
	ResNodeCount  = "nodect"
	ResNodes      = "nodes"
	ResOMPThreads = "ompthreads"
	ResProcCPU    = "pcput"
	ResPlace      = "place"
	ResProcMem    = "pmem"
	ResProcVMem   = "pvmem"
	ResSelect     = "select"
	ResVMem       = "vmem"
	ResVnode      = "vnode"
	ResWalltime   = "walltime"
)

// BuiltinResources are the resources that every cluster knows.
var BuiltinResources = []ResourceDef{
	{ResArch, KindString, "h"},
	{ResCPUTime, KindDuration, ""},
	{ResFile, KindSize, ""},
	{ResHost, KindString, "h"},
	{"max_walltime", KindDuration, ""},
	{ResMem, KindSize, "hnq"},
	{"min_walltime", KindDuration, ""},
	{ResMPIProcs, KindLong, "h"},
	{ResCPUs, KindLong, "hnq"},
	{ResGPUs, KindLong, "hnq"},
	{ResNice, KindLong, ""},
	{ResNodeCount, KindLong, "qr"},
	{ResNodes, KindString, ""},
	{ResOMPThreads, KindLong, "h"},
	{ResProcCPU, KindDuration, ""},
	{ResPlace, KindString, ""},
	{ResProcMem, KindSize, ""},
	{ResProcVMem, KindSize, ""},
	{ResSelect, KindString, ""},
	{"site", KindString, ""},
	{"soft_walltime", KindDuration, "r"},
	{"software", KindString, ""},
	{ResVMem, KindSize, "hnq"},
	{ResVnode, KindString, "h"},
	{ResWalltime, KindDuration, ""},
}
