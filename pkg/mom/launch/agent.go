package launch

import (
	"os"
	"slices"
	"strconv"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// openMPIHosts names the node file to an Open MPI 4 that was built without PBS's library.
const openMPIHosts = "OMPI_MCA_orte_default_hostfile"

// share fits a plan to this node's part in the job.
func (n *Node) share(plan *Plan, job *pbs.Job) {
	plan.Commands = pbs.Text(n.Commands)
	if slices.ContainsFunc(job.Run.Slots, func(slot pbs.Slot) bool { return slot.Node != job.Run.Node() }) {
		// Launchers pass the first node's TMPDIR on to the others.
		plan.Shared = strconv.FormatUint(uint64(job.Run.ID), 36) + "-" + strconv.FormatInt(int64(job.Run.Started), 36)
		plan.Sister = job.Run.Node() != n.Name
	}
	if plan.Sister {
		plan.Sandbox = false
		plan.runAgent(api.AgentHold)
	} else if job.Spec.Interactive {
		plan.runAgent(api.AgentGuest)
	}
}

func (p *Plan) runAgent(mode pbs.Text) {
	p.Program = []pbs.Text{p.Commands + "/" + api.AgentProgram, mode}
	p.Shell, p.Script, p.Arguments = "", nil, nil
	p.Stdout, p.Stderr = Output{Path: os.DevNull}, Output{Path: os.DevNull}
}

// ForGuest turns a job's plan into that of an agent which goes to a meeting.
func (p *Plan) ForGuest(meeting api.Meeting) {
	p.runAgent(api.AgentGuest)
	p.Environment = p.Environment.Without(api.MeetingVariable).With(api.MeetingVariable, string(meeting))
}

// launcherVariables make MPI's launchers start their ranks inside the job, and
// not by ssh. A submitter who has set one of them knows better.
func (n *Node) launcherVariables(start *api.Start) []variable {
	rsh := n.Commands + "/pbs_rsh"
	variables := []variable{
		{"OMPI_MCA_plm_rsh_agent", rsh}, {"PRTE_MCA_plm_ssh_agent", rsh},
		{"HYDRA_LAUNCHER", "rsh"}, {"HYDRA_LAUNCHER_EXEC", rsh},
		{"I_MPI_HYDRA_BOOTSTRAP", "rsh"}, {"I_MPI_HYDRA_BOOTSTRAP_EXEC", rsh},
		// Open MPI takes a host that is listed once for one with a slot for each core.
		{"OMPI_MCA_orte_set_default_slots", "1"},
	}
	if start.Job.Spec.Request.List.N(pbs.ResMPIProcs) == 0 {
		// The job has not said how many ranks it has, so -np may.
		variables = append(variables, variable{"OMPI_MCA_rmaps_base_oversubscribe", "1"})
	}
	if start.SharesMachine {
		// Open MPI names its shared memory by host name, and two nodes' ranks would overwrite each other's.
		variables = append(variables, variable{"OMPI_MCA_btl", "self,tcp"})
	}
	for name := range start.Environment.All() {
		variables = slices.DeleteFunc(variables, func(v variable) bool { return v.name == name })
	}
	return variables
}
