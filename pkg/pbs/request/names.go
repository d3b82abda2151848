package request

import (
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Words of Torque, Moab and Cray that describe chunks and placement.
const (
	resProcs   = "procs"
	resPerNode = "tpn"
	resDepth   = "mppdepth"
	resPPN     = "ppn"
	resFeature = "feature"
	// NodeAccess, set to WholeNodes, asks for exclusive nodes in either dialect.
	NodeAccess = "naccesspolicy"
	WholeNodes = "singlejob"

	resMinWalltime  = "min_walltime"
	resMaxWalltime  = "max_walltime"
	resSoftWalltime = "soft_walltime"
)

var dialectWords = []pbs.ResourceDef{
	{Name: resProcs, Kind: pbs.KindLong},
	{Name: resPerNode, Kind: pbs.KindLong},
	{Name: resDepth, Kind: pbs.KindLong},
	{Name: resPPN, Kind: pbs.KindLong},
	{Name: resFeature, Kind: pbs.KindString},
	{Name: NodeAccess, Kind: pbs.KindString},
}

func synonym(name string) string {
	switch strings.ToLower(name) {
	case "gpus":
		return pbs.ResGPUs
	case "mppwidth":
		return resProcs
	case "mppnppn":
		return resPerNode
	case "mppmem":
		return pbs.ResProcMem
	}
	return name
}

// lookUp finds a resource in any letter case. An exact name comes first, and
// a site's own resource before a word of dialect.
func lookUp(config *pbs.Config, name string) (pbs.ResourceDef, bool) {
	if def, found := config.Resource(name); found {
		return def, true
	}
	for _, spelling := range []string{name, synonym(name)} {
		for _, defs := range [][]pbs.ResourceDef{pbs.BuiltinResources, config.Resources, dialectWords} {
			if at := slices.IndexFunc(defs, func(def pbs.ResourceDef) bool { return strings.EqualFold(def.Name, spelling) }); at >= 0 {
				return defs[at], true
			}
		}
	}
	return pbs.ResourceDef{}, false
}

// ClashesWithSelect reports whether the name is one of the built-in ways to
// ask for chunks that select replaces.
func ClashesWithSelect(name string) bool {
	def, _ := lookUp(&pbs.Config{}, name)
	return def.PerChunk() || slices.Contains([]string{pbs.ResNodes, resProcs, resPerNode, resDepth, resPPN}, def.Name)
}

// NeedsValue reports whether the name is built in, and so is not a boolean
// that "-l NAME" could set.
func NeedsValue(name string) bool {
	_, builtin := lookUp(&pbs.Config{}, name)
	return builtin
}

// WhyIdle says why a built-in resource has no effect, if it has none.
func WhyIdle(name string) string {
	if strings.EqualFold(name, resSoftWalltime) {
		return "the scheduler goes by walltime and by the time used"
	}
	return ""
}

// foreignName is the PBS spelling of another batch system's resource.
func foreignName(name string) (system, ours string) {
	switch strings.ToLower(name) {
	case "h_rt", "s_rt":
		return "Grid Engine", pbs.ResWalltime
	case "h_cpu", "s_cpu":
		return "Grid Engine", pbs.ResCPUTime
	case "mem_free", "h_rss", "h_data", "m_mem_free", "virtual_free":
		return "Grid Engine", pbs.ResMem
	case "h_vmem", "s_vmem":
		return "Grid Engine", pbs.ResVMem
	case "h_fsize":
		return "Grid Engine", pbs.ResFile
	case "hostname":
		return "Grid Engine", pbs.ResHost
	case "elapstim_req":
		return "NQSV", pbs.ResWalltime
	case "cpunum_job":
		return "NQSV", pbs.ResCPUs
	case "memsz_job":
		return "NQSV", pbs.ResMem
	}
	return "", ""
}

// unknown explains a name that is no resource, and how to make it one.
func unknown(config *pbs.Config, name, value string, inChunk bool) *pbs.Error {
	name = pbs.Excerpt(name)
	if system, ours := foreignName(name); ours != "" {
		return pbs.ErrUnknownResource.Because("%s is a name of %s; write %s=%s", name, system, ours, pbs.Excerpt(value))
	}
	if name == "deadline" || name == "objective" {
		return pbs.ErrUnknownResource.Because("%s is an attribute of the job; write -W %s=%s", name, name, pbs.Excerpt(value))
	}
	if strings.ContainsAny(name, ";&|/") {
		return pbs.ErrUnknownResource.Because("%s can be no resource's name; write : between the parts of a chunk, and a comma between resources", name)
	}
	var names []string
	for _, def := range slices.Concat(config.Resources, pbs.BuiltinResources) {
		if !def.Restricted() {
			names = append(names, def.Name)
		}
	}
	kind, flags := guessKind(value), ""
	if inChunk && kind.Numeric() {
		flags = ", flag=nh"
	} else if inChunk {
		flags = ", flag=h"
	}
	return pbs.ErrUnknownResource.Because(`%s is not defined here, and the nearest known name is %s; a manager can define it with: qmgr -c "create resource %s type=%s%s"`,
		name, pbs.Nearest(name, names), name, kind, flags)
}

func guessKind(value string) pbs.Kind {
	for _, kind := range []pbs.Kind{pbs.KindLong, pbs.KindFloat, pbs.KindSize, pbs.KindBool} {
		if _, err := pbs.ParseValue(kind, value); err == nil {
			return kind
		}
	}
	return pbs.KindString
}

// nodeName is the node that a host name means: scripts give names with and
// without their domain.
func (r *resolver) nodeName(typed string) (name string, found bool) {
	short, _, _ := strings.Cut(typed, ".")
	for _, name := range []string{typed, strings.ToLower(typed), short, strings.ToLower(short)} {
		if r.IsNode(name) {
			return name, true
		}
	}
	return typed, false
}
