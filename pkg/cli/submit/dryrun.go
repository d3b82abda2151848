package submit

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// describe prints the job as the server understood it, without what only a
// real submission would give it.
func (q *qsub) describe(submitted *api.Submitted) error {
	job := submitted.Job
	if job == nil {
		return errors.New("the server's answer to a dry run has no job")
	}
	if submitted.Warning != "" {
		cli.Warnf(q.command, "warning: %s", submitted.Warning)
	}
	job.ID.Seq = unborn
	out := bufio.NewWriter(q.command.OutOrStdout())
	fmt.Fprintln(out, "Dry run: no job was submitted.")
	for _, attribute := range jobattr.List(job) {
		if slices.Contains([]string{"ctime", "mtime", "qtime", "etime", "substate", "Submit_arguments"}, attribute.Name) {
			continue
		}
		value := attribute.Text
		if attribute.Name == jobattr.OutputPath || attribute.Name == jobattr.ErrorPath {
			value = withoutNumber(value)
		}
		fmt.Fprintf(out, "    %s = %s\n", oneLine(attribute.FullName()), oneLine(value))
	}
	if submitted.Candidates != nil {
		fmt.Fprintln(out, "Candidates, if it were submitted now:")
		cli.WriteCandidates(out, "  ", submitted.Candidates)
	}
	return out.Flush()
}

func oneLine(text string) string {
	if jobscript.Printable(text, '?') != text {
		return strconv.Quote(text)
	}
	return text
}
