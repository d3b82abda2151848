package status

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/fairshare"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// pbsfs is the command line of pbsfs, and then its run.
type pbsfs struct {
	table, tree, get, compare, set, decay, trim, load bool
	scheduler                                         string

	*cobra.Command
	client *api.Client
}

// Pbsfs shows and changes fair share.
func Pbsfs() *cobra.Command {
	command := cli.New("pbsfs [-p | -t | -g ENTITY | -c ENTITY ENTITY | -s ENTITY USAGE | -d | -e | --load FILE]", "Show or change fair share",
		`Shows the tree of shares. Usage is recent usage, by default in CPU seconds; Perc is the
part of the cluster that the shares give when all compete; Overuse is how many times its
share an entity has had among those with recent usage. The lower it is, the sooner its jobs run.

Anyone may look. Changes need a manager. The settings are in qmgr -c 'list sched'.`)
	command.Example = `  pbsfs -g $USER
  pbsfs --load /var/spool/pbs/sched_priv/resource_group
  pbsfs -s alice 0`
	p, flags := &pbsfs{Command: command}, command.Flags()
	flags.SortFlags = false
	flags.BoolVarP(&p.table, "print", "p", false, "show the table, as without options")
	flags.BoolVarP(&p.tree, "tree", "t", false, "show who belongs to which group")
	flags.BoolVarP(&p.get, "get", "g", false, "show one entity, with its path from the root")
	flags.BoolVarP(&p.compare, "compare", "c", false, "name the one of two entities that is served first")
	flags.BoolVarP(&p.set, "set", "s", false, "set an entity's usage")
	flags.BoolVarP(&p.decay, "decay", "d", false, "multiply all usage by fairshare_decay_factor")
	flags.BoolVarP(&p.trim, "trim", "e", false, "forget the usage of the entities that the tree does not list")
	flags.BoolVar(&p.load, "load", false, "replace the tree by a resource_group file; - is standard input")
	flags.StringVarP(&p.scheduler, "scheduler", "I", confattr.DefaultSched, "the scheduler's `NAME`")
	command.RunE = func(_ *cobra.Command, operands []string) (err error) {
		if err = p.check(operands); err != nil {
			return err
		}
		if p.client, err = cli.Connect(); err != nil {
			return err
		}
		return p.run(operands)
	}
	return command
}

func (p *pbsfs) check(operands []string) error {
	switch wanted := count(p.get, p.load) + 2*count(p.compare, p.set); {
	case count(p.table, p.tree, p.get, p.compare, p.set, p.decay, p.trim, p.load) > 1:
		return conflict("Give one of -p, -t, -g, -c, -s, -d, -e and --load")
	case len(operands) != wanted:
		return cli.Usagef("%d operands, but this form takes %d", len(operands), wanted)
	case p.scheduler != confattr.DefaultSched:
		return cli.Usagef("there is no scheduler %q: one, named %s, serves the whole cluster", p.scheduler, confattr.DefaultSched)
	}
	return nil
}

func (p *pbsfs) run(operands []string) error {
	switch {
	case p.load:
		return p.loadTree(operands[0])
	case p.decay, p.trim:
		return p.client.EditUsage(p.Context(), &fairshare.Edit{Decay: p.decay, Trim: p.trim})
	case p.set:
		seconds, err := strconv.ParseInt(operands[1], 10, 64)
		if err != nil {
			return cli.Usagef("illegal usage %q: write a whole number, by default of CPU seconds", operands[1])
		}
		return p.client.EditUsage(p.Context(), &fairshare.Edit{Set: &fairshare.Usage{Name: operands[0], Seconds: seconds}})
	}
	report, err := p.client.FairShare(p.Context(), operands...)
	if err != nil {
		return err
	}
	var paths [][]fairshare.Standing
	for _, name := range operands {
		path := report.PathTo(name)
		if path == nil {
			return pbs.ErrUnauthorized.Because("with query_other_jobs off, only an operator may see the standing of %s", printable(name))
		}
		paths = append(paths, path)
	}
	return buffered(p.Command, func(out *bufio.Writer) error {
		switch {
		case p.get:
			printStanding(out, report, paths[0])
		case p.compare:
			first, second := paths[0][len(paths[0])-1], paths[1][len(paths[1])-1]
			verdicts := []string{first.Name, first.Name + " == " + second.Name, second.Name}
			put(out, printable(verdicts[1+cmp.Compare(first.Overuse, second.Overuse)]), "\n")
		case p.tree:
			for _, s := range report.Standings {
				fmt.Fprintf(out, "%*s%s(%d)\n", 5*s.Depth, "", printable(s.Name), s.ID)
			}
		default:
			printStandings(out, report)
		}
		return nil
	})
}

func printStandings(out *bufio.Writer, report *fairshare.Report) {
	put(out, "Fairshare usage units are in: ", report.Formula, "\n")
	for _, s := range report.Standings {
		fmt.Fprintf(out, "%-10s: Grp: %-5d cgrp: %-5d Shares: %-6d Usage: %-10.0f Perc: %7.3f%%  Overuse: %.2f\n",
			printable(s.Name), s.ParentID, s.ID, s.Shares, s.Usage, 100*s.Part, s.Overuse)
	}
}

func printStanding(out *bufio.Writer, report *fairshare.Report, path []fairshare.Standing) {
	perPart := func(s fairshare.Standing) float64 {
		if s.Part == 0 {
			return -1
		}
		return s.Usage / s.Part
	}
	s := path[len(path)-1]
	fmt.Fprintf(out, "fairshare entity: %s\nResgroup: %d\ncresgroup: %d\nShares: %d\nPercentage: %f%%\n", printable(s.Name), s.ParentID, s.ID, s.Shares, 100*s.Part)
	fmt.Fprintf(out, "usage: %.0f (%s)\nusage/perc: %.0f\noveruse: %.2f\nPath from root:\n", s.Usage, report.Formula, perPart(s), s.Overuse)
	for _, s := range path {
		fmt.Fprintf(out, "%-10s: %5d %10.0f / %5.3f = %.0f\n", printable(s.Name), s.ID, s.Usage, s.Part, perPart(s))
	}
}

func (p *pbsfs) loadTree(path string) error {
	const mostBytes = 8 << 20
	input := p.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)), mostBytes+1))
	if err != nil {
		return err
	}
	if len(text) > mostBytes {
		return fmt.Errorf("%s has more than %d bytes: is it a resource_group file?", path, mostBytes)
	}
	tree, err := fairshare.ParseFile(string(text))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(tree) == 0 {
		return fmt.Errorf("%s has no entries: to give all equal shares, run qmgr -c 'unset sched %s'", path, confattr.FairShareTree)
	}
	var lines []string
	for _, share := range tree {
		lines = append(lines, fairshare.FormatShare(share))
	}
	setting := pbs.Setting{Name: confattr.FairShareTree, Value: pbs.Text(strings.Join(lines, ","))}
	if _, err := p.client.Manage(p.Context(), &pbs.Directive{Verb: pbs.Set, Object: pbs.SchedObject, Settings: []pbs.Setting{setting}}); err != nil {
		return err
	}
	cluster, err := p.client.Cluster(p.Context())
	if err != nil {
		return err
	}
	settings := cluster.Config.Sched.FairShare.Effective()
	fmt.Fprintf(p.OutOrStdout(), "loaded %d entries; jobs count under their %s, and those not listed divide %d shares (set sched fairshare_entity, unknown_shares)\n",
		len(tree), settings.Entity, settings.UnknownShares)
	return nil
}
