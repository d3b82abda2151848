package status

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// explainJobs is qstat --why. As JSON it prints one object a line.
func explainJobs(command *cobra.Command, operands []string, asJSON bool) error {
	if len(operands) == 0 {
		return cli.UsageError("--why needs at least one job; qstat -s gives a line on each")
	}
	client, err := cli.Connect()
	if err != nil {
		return err
	}
	outcome := &cli.Outcome{Command: command}
	return buffered(command, func(out *bufio.Writer) error {
		for number, ref := range outcome.Refs(operands) {
			story, err := client.Why(command.Context(), ref)
			if refusal, refused := errors.AsType[*pbs.Error](err); refused {
				outcome.Fail(pbs.Failure{Job: ref.At(client.Server), Error: refusal})
				continue
			}
			if err == nil && asJSON {
				err = json.NewEncoder(out).Encode(story)
			}
			if err != nil {
				return err
			}
			if !asJSON {
				put(out, strings.Repeat("\n", min(number, 1)))
				tell(out, story, pbs.TimeOf(time.Now()))
			}
		}
		return outcome.Err()
	})
}

var stateWords = map[pbs.State]string{
	pbs.Queued: "is queued", pbs.Held: "is held", pbs.Waiting: "waits for its start time", pbs.Running: "is running",
	pbs.Suspended: "is suspended", pbs.Begun: "has begun", pbs.Finished: "has finished", pbs.Expired: "has finished",
}

func tell(out *bufio.Writer, story *pbs.Story, now pbs.Time) {
	say := func(topic, format string, args ...any) {
		fmt.Fprintf(out, "  %-10s %s\n", topic, printable(fmt.Sprintf(format, args...)))
	}
	fmt.Fprintf(out, "Job %s (%s) %s in %s.\n", story.ID, printable(story.Name), stateWords[story.State], story.Queue)
	say("Reason", "%s", story.Comment)
	if story.Waited > 0 {
		say("Waited", "%s", story.Waited)
	}
	if prospect := story.Prospect; prospect != nil {
		if tellProspect(say, prospect, now); prospect.Candidates != nil {
			say("Shapes", "the starred one is the best at present")
			cli.WriteCandidates(out, strings.Repeat(" ", 11), prospect.Candidates)
		}
	} else if !story.State.Ended() {
		say("Place", "unknown, since no scheduler answers")
	}
	for _, lack := range story.Lacks {
		say("Lacks", "%s: %s", lack.What, lack.Amounts)
		for number, holder := range lack.Holders {
			until := "with no end set"
			if holder.Until != 0 {
				until = "until " + holder.Until.String() + " at the latest"
			}
			say(strings.Repeat("Held by", 1-min(number, 1)), "%s (%s) has %s, %s", holder.ID, holder.Owner, holder.Amount, until)
		}
		if more := lack.HolderCount - len(lack.Holders); more > 0 {
			say(strings.Repeat("Held by", 1-min(len(lack.Holders), 1)), "%d more", more)
		}
	}
}

func tellProspect(say func(topic, format string, args ...any), p *pbs.Prospect, now pbs.Time) {
	if p.Levels > 0 {
		say("Level", "%d; level 0 is served first, and level %d last", p.Level, p.Levels-1)
	}
	if p.Place > 0 {
		say("Place", "%d of %d in line, under policy %s", p.Place, p.Waiting, p.Policy)
		start := "cannot be foreseen"
		if p.Start != 0 {
			start = fmt.Sprintf("about %s (in %s) on %s", p.Start, p.Start.Since(now), someOf(p.Nodes))
		}
		if p.Protected {
			start += "; no job behind it may put that off"
		}
		say("Start", "%s", start)
	}
	if p.Predicted > 0 {
		say("Run time", "about %s, going by earlier jobs", max(p.Predicted, pbs.Second))
	}
	for _, note := range p.Notes {
		say("Note", "%s", note)
	}
}

func someOf(nodes []string) string {
	const shown = 4
	nodes = slices.Compact(slices.SortedFunc(slices.Values(nodes), func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }))
	if len(nodes) <= shown {
		return strings.Join(nodes, ", ")
	}
	return fmt.Sprintf("%s and %d more nodes", strings.Join(nodes[:shown], ", "), len(nodes)-shown)
}
