package control

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Qdel deletes jobs.
func Qdel() *cobra.Command {
	command := cli.New("qdel [-x] [-p] [-W force|SECONDS|suppress_email=N] [-t RANGE] [-m TEXT] JOB...|all",
		"Delete jobs",
		`Deletes jobs, arrays, subjobs or ranges of subjobs. A running job gets SIGTERM,
then SIGKILL after its queue's kill_delay; qdel does not wait for that.
"all" means all of your own jobs, even if you are an operator.`)
	command.Example = "  qdel 12 13.head '14[2-9]'\n  qdel -W 60 12\n  qselect -u alice -s Q | xargs qdel"
	var deletion pbs.DeleteAction
	flags := command.Flags()
	flags.BoolVarP(&deletion.Forget, "forget", "x", false, "also erase the job from history; works on finished jobs")
	flags.BoolVarP(&deletion.Force, "purge", "p", false, "the same as -W force")
	flags.StringVarP(&deletion.Message, "message", "m", "", "add `TEXT` to the job's comment")
	extras := flags.StringArrayP("extra", "W", nil, "an `OPTION`: force (do not wait for the node), SECONDS (between SIGTERM and\nSIGKILL), or suppress_email=N (at most N mails)")
	indices := flags.StringP("indices", "t", "", "delete only this `RANGE` of each array, such as 1,5-9")
	command.RunE = func(command *cobra.Command, operands []string) (err error) {
		if err := applyDeleteExtras(&deletion, *extras); err != nil {
			return err
		}
		if slices.ContainsFunc(operands, func(operand string) bool { return strings.EqualFold(operand, "all") }) {
			if len(operands) > 1 || flags.Changed("indices") {
				return cli.UsageError(`"all" goes with neither other jobs nor -t`)
			}
			return deleteOwnJobs(command, &deletion)
		}
		if flags.Changed("indices") {
			if operands, err = narrowArrays(operands, *indices); err != nil {
				return err
			}
		}
		return cli.Act(command, operands, pbs.Action{Delete: &deletion})
	}
	return command
}

func applyDeleteExtras(deletion *pbs.DeleteAction, extras []string) error {
	for _, list := range extras {
		for extra := range strings.SplitSeq(list, ",") {
			if !applyDeleteExtra(deletion, strings.TrimSpace(extra)) {
				return cli.Usagef("illegal -W value %q: write force, a number of seconds, or suppress_email=N", extra)
			}
		}
	}
	return nil
}

func applyDeleteExtra(deletion *pbs.DeleteAction, extra string) (understood bool) {
	if extra == "force" {
		deletion.Force = true
		return true
	}
	if count, ok := strings.CutPrefix(extra, "suppress_email="); ok {
		mails, err := strconv.Atoi(count)
		deletion.MaxMails = new(max(mails, 0))
		return err == nil && mails >= -1
	}
	delay, err := pbs.ParseDuration(extra)
	deletion.Delay = &delay
	return err == nil
}

// narrowArrays applies Torque's -t: each array becomes a range of its subjobs.
// Malformed operands stay as they are, to be reported with the other failures.
func narrowArrays(operands []string, text string) ([]string, error) {
	indices, err := pbs.ParseIndices(text)
	if err != nil {
		return nil, cli.Usagef("illegal -t value %q: %v", pbs.Excerpt(text), err)
	}
	narrowed := slices.Clone(operands)
	for at, operand := range operands {
		ref, err := pbs.ParseRef(operand)
		if err != nil {
			continue
		}
		if len(ref.Indices) > 0 {
			return nil, cli.Usagef("%s already names subjobs: leave out -t, or write %d[]", operand, ref.Seq)
		}
		ref.Array, ref.Indices = true, indices
		narrowed[at] = ref.String()
	}
	return narrowed, nil
}

func deleteOwnJobs(command *cobra.Command, deletion *pbs.DeleteAction) error {
	jobs, err := ownJobs(command, deletion.Forget)
	if err != nil {
		return err
	}
	failures, err := cli.Send(command, pbs.Action{Jobs: jobs, Delete: deletion})
	if err != nil {
		return err
	}
	outcome := &cli.Outcome{Command: command}
	for _, failure := range failures {
		// A job that has ended since the listing is what the user wanted.
		if code := failure.Error.Code; code != pbs.ErrJobFinished && code != pbs.ErrUnknownJob {
			outcome.Fail(failure)
		}
	}
	return outcome.Err()
}

// ownJobs lists the caller's jobs, newest first, so that deleting one does not
// release another that depends on it.
func ownJobs(command *cobra.Command, history bool) (jobs []pbs.Ref, err error) {
	// Without cgo, os/user takes an LDAP user's name from $USER, which could
	// point an operator at someone else's jobs.
	name, err := exec.CommandContext(command.Context(), "id", "-un").Output()
	if err != nil {
		return nil, fmt.Errorf("cannot tell whose jobs to delete, so name them by id: id -un: %w", err)
	}
	client, err := cli.Connect()
	if err != nil {
		return nil, err
	}
	// Not Query.Users, which would read the name maria@example.org as USER@HOST.
	owner := strings.TrimSpace(string(name))
	err = client.Jobs(command.Context(), &api.Query{History: history, View: api.ViewRow}, func(line api.Listed) error {
		if line.Row.Owner != owner {
			return nil
		}
		ref, err := pbs.ParseRef(line.Row.ID)
		jobs = append(jobs, ref)
		return err
	})
	slices.Reverse(jobs)
	return jobs, err
}
