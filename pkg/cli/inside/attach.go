package inside

import (
	"cmp"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Attach makes a process part of a job.
func Attach() *cobra.Command {
	command := cli.New("pbs_attach [-j ID] [-P] [-s] {-p PID | PROGRAM [ARG...]}", "Make a process on this node part of a job",
		`Makes a process of yours, such as one that ssh has started, part of a job of yours on
this node. It is then counted, suspended and killed with the job.`)
	flags := command.Flags()
	flags.SetInterspersed(false)
	named := flags.StringP("job", "j", "", "the job's `ID` (default: $PBS_JOBID)")
	pid := flags.IntP("pid", "p", 0, "the `process` to attach")
	parent := flags.BoolP("parent", "P", false, "attach the parent of pbs_attach too")
	ownSession := flags.BoolP("session", "s", false, "start the program in a session of its own")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if flags.Changed("pid") == (len(args) > 0) || *ownSession && len(args) == 0 {
			return cli.UsageError("give -p PID, or a program")
		}
		job, client, err := ownJob(*named)
		if err != nil {
			return err
		}
		pids := []int{cmp.Or(*pid, os.Getpid())}
		if *parent {
			pids = append(pids, os.Getppid())
		}
		for _, pid := range pids {
			if err := client.Attach(command.Context(), api.Attachment{Job: job, PID: pid, Patient: client.Patience > 0}); err != nil {
				return err
			}
		}
		if len(args) == 0 {
			return nil
		}
		program, err := exec.LookPath(args[0])
		if err != nil {
			return err
		}
		if *ownSession {
			_, _ = syscall.Setsid() // the leader of a group cannot, and has one of its own as it is
		}
		return syscall.Exec(program, args, os.Environ())
	}
	return command
}

// ReleaseNodes gives nodes of a running job back.
func ReleaseNodes() *cobra.Command {
	command := cli.New("pbs_release_nodes [-j ID] {-a | NODE...}", "Give nodes of a running job back",
		`Ends what a job runs on some of its nodes, frees them for other jobs, and takes them
out of $PBS_NODEFILE on its first node. That one stays until the job ends.`)
	named := command.Flags().StringP("job", "j", "", "the job's `ID` (default: $PBS_JOBID)")
	all := command.Flags().BoolP("all", "a", false, "every node but the first")
	command.RunE = func(_ *cobra.Command, nodes []string) error {
		if *all == (len(nodes) > 0) {
			return cli.UsageError("give -a, or name nodes")
		}
		job := cmp.Or(*named, os.Getenv("PBS_JOBID"))
		if job == "" {
			return cli.UsageError("name the job with -j")
		}
		return cli.Act(command, []string{job}, pbs.Action{GiveBack: &pbs.GiveBackAction{Nodes: nodes}})
	}
	return command
}
