package launch

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// environment is the job's own variables, then those of the submitter that
// they leave room for.
func (n *Node) environment(start *api.Start, account *trust.Account, shell string) pbs.Environment {
	searched, _ := lookUp(start.Environment, "PATH")
	ours := append(n.jobVariables(start),
		variable{"HOME", cmp.Or(account.Home, "/")},
		variable{"USER", account.Name},
		variable{"LOGNAME", account.Name},
		variable{"SHELL", shell},
		variable{"PATH", withFolder(cmp.Or(searched, defaultPath), n.Commands)},
		variable{"PBS_CONF_FILE", n.ConfFile},
	)
	ours = append(ours, n.launcherVariables(start)...)
	environment := make(pbs.Environment, 0, 1024+len(start.Environment))
	for _, v := range ours {
		environment = environment.With(v.name, v.value)
	}
	_, fromJob := lookUp(start.Environment, "PBS_JOBID")
	for name, value := range start.Environment.All() {
		taken := setAtLaunch(name) || slices.ContainsFunc(ours, func(v variable) bool { return v.name == name })
		if stale := fromJob && describesJob(name); !taken && !stale {
			environment = environment.With(name, value)
		}
	}
	return environment
}

type variable struct{ name, value string }

func (n *Node) jobVariables(start *api.Start) []variable {
	job, spec := start.Job, start.Job.Spec
	var first pbs.Resources
	if len(spec.Request.Chunks) > 0 {
		first = spec.Request.Chunks[0].Resources
	}
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	// OpenMP run-times refuse 0 threads.
	threads := number(cmp.Or(first.N(pbs.ResOMPThreads), first.N(pbs.ResCPUs), 1))
	nodes, kind := job.Run.Hosts(), "PBS_BATCH"
	if spec.Interactive {
		kind = "PBS_INTERACTIVE"
	}
	variables := append(make([]variable, 0, 36), []variable{
		{"PBS_JOBID", job.ID.At(start.Server)},
		{"PBS_JOBNAME", spec.Name},
		{"PBS_QUEUE", job.Queue},
		{"PBS_ENVIRONMENT", kind},
		{"ENVIRONMENT", "BATCH"},
		{"PBS_O_WORKDIR", string(spec.WorkDir)},
		{"PBS_O_HOST", spec.Host},
		{"PBS_O_QUEUE", spec.SubmitQueue},
		{"PBS_O_SYSTEM", "Linux"},
		{"PBS_O_SERVER", start.Server},
		{"NCPUS", threads},
		{"OMP_NUM_THREADS", threads},
		{"PBS_NODENUM", strconv.Itoa(max(slices.Index(nodes, n.Name), 0))},
		{"PBS_TASKNUM", "1"},
		{"PBS_VNODENUM", "0"},
		{"PBS_NP", number(spec.Request.List.N(pbs.ResCPUs))},
		{"PBS_NUM_NODES", strconv.Itoa(len(nodes))},
		{"PBS_NUM_PPN", number(first.N(pbs.ResCPUs))},
		{"PBS_VERSION", pbs.PBSVersion},
	}...)
	if spec.Account != "" {
		variables = append(variables, variable{"PBS_ACCOUNT", spec.Account})
	}
	if spec.InitDir != "" {
		variables = append(variables, variable{"PBS_O_INITDIR", string(spec.InitDir)})
	}
	if walltime := spec.Request.Walltime(); walltime > 0 {
		variables = append(variables, variable{"PBS_WALLTIME", number(walltime.Seconds())})
	}
	if job.ID.IsSubjob() {
		index := strconv.Itoa(job.ID.Index())
		variables = append(variables, variable{"PBS_ARRAY_INDEX", index}, variable{"PBS_ARRAYID", index},
			variable{"PBS_ARRAY_ID", job.ID.Parent().At(start.Server)})
	}
	return variables
}

// setAtLaunch lists the variables that the Launcher adds.
func setAtLaunch(name string) bool {
	switch name {
	case proc.MarkerVariable, "PBS_JOBDIR", "PWD", "TMPDIR", "PBS_NODEFILE", openMPIHosts:
		return true
	case "CUDA_VISIBLE_DEVICES", "PBS_GPUFILE":
		return true
	}
	return false
}

// describesJob lists the variables that only some jobs have. They are stale
// when -V brings them from another job, but "-v PBS_ARRAYID=7" is how people
// repeat one task of an array.
func describesJob(name string) bool {
	switch name {
	case "PBS_ARRAY_INDEX", "PBS_ARRAYID", "PBS_ARRAY_ID", "PBS_ACCOUNT", "PBS_O_INITDIR", "PBS_WALLTIME",
		"PBS_JOBCOOKIE", "PBS_MOMPORT", RestartVariable:
		return true
	}
	return false
}

func lookUp(environment pbs.Environment, wanted string) (value string, found bool) {
	for name, v := range environment.All() {
		if name == wanted {
			value, found = v, true
		}
	}
	return value, found
}

// withFolder leaves a folder that is on the path where it is: /usr/bin must
// not get ahead of the user's modules.
func withFolder(searched, folder string) string {
	if slices.Contains(strings.Split(searched, ":"), folder) {
		return searched
	}
	return folder + ":" + searched
}
