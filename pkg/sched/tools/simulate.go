// Package tools is the subcommands of pbssched, which run the scheduler's
// methods on files and need no cluster.
package tools

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
	"github.com/peerbatch/peerbatch/pkg/sim/report"
)

// replayGCPercent trades memory for time: a replay makes much garbage, and keeps little.
const replayGCPercent = 400

type simulation struct {
	swfs, peerSettings      []string
	whole                   bool
	accounting              []string
	setup                   sim.Setup
	policies, settings      []string
	schedule, html, profile string
	json                    bool
	additions               additions
}

// Simulate is pbssched simulate.
func Simulate() *cobra.Command {
	command := cli.New("simulate (--swf FILE [--swf FILE]... | --accounting PATH...) [--policy P]... [--set NAME=VALUE]... [OPTION]...",
		"Replay a job log under one or more policies",
		`Replay a job log through the real scheduler on a virtual clock, and compare
policies. It needs no cluster and changes none. Logs may be gzipped.`)
	command.Example = `  pbssched simulate --accounting /var/spool/pbs/server_priv/accounting --html report.html
  pbssched simulate --accounting 202603* --nodes 16:ncpus=64:mem=256gb --set quanta=5m,1h
  pbssched simulate --swf site.swf.gz --policy easy --schedule easy.csv --json`
	var s simulation
	flags := command.Flags()
	flags.StringArrayVar(&s.swfs, "swf", nil, "a log `file` in the Standard Workload Format; several are sites, compared alone and as peers")
	flags.StringArrayVar(&s.peerSettings, "set-peer", nil, "`NAME=VALUE`, as for qmgr's set peer, at each site for all others; repeatable")
	flags.BoolVar(&s.whole, "whole", false, "replay several logs to their ends, not only for as long as the shortest lasts")
	flags.StringArrayVar(&s.accounting, "accounting", nil, "the `path`s of accounting files or folders, of peerbatch, OpenPBS or Torque")
	flags.StringArrayVar(&s.setup.Nodes, "nodes", nil, "a `kind` of node, as COUNT:ncpus=N[:mem=SIZE...]; repeatable (default: from --qmgr, or the log)")
	flags.StringArrayVar(&s.setup.Dumps, "qmgr", nil, "a `file` from qmgr's print server or print node; repeatable")
	flags.StringSliceVar(&s.policies, "policy", []string{"mlfq", "easy", "fcfs"}, "the `policies` to compare")
	flags.StringArrayVar(&s.settings, "set", nil, "`NAME=VALUE`, as for qmgr's set sched; repeatable")
	flags.StringVar(&s.schedule, "schedule", "", "write one policy's stretches of running to this CSV `file`")
	flags.StringVar(&s.html, "html", "", "write a report with plots to this `file`")
	flags.BoolVar(&s.json, "json", false, "print JSON: an object for one policy, an array for several")
	flags.StringVar(&s.profile, "cpu-profile", "", "write a Go CPU profile of the replay to this `file`")
	s.additions.declare(flags)
	command.RunE = func(command *cobra.Command, operands []string) error {
		if err := cmp.Or(s.check(operands), s.additions.check(len(s.swfs))); err != nil {
			return err
		}
		s.accounting = append(s.accounting, operands...)
		return s.run(command)
	}
	return command
}

func (s *simulation) check(operands []string) error {
	var policies []string
	for _, policy := range s.policies {
		if policy = strings.ToLower(strings.TrimSpace(policy)); policy != "" && !slices.Contains(policies, policy) {
			policies = append(policies, policy)
		}
	}
	switch s.policies = policies; {
	case len(operands) > 0 && len(s.accounting) == 0:
		return cli.Usagef("%s stands alone: name one log with --swf, or any number with --accounting", operands[0])
	case (len(s.swfs) == 0) == (len(s.accounting) == 0):
		return cli.Usagef("name the log with either --swf FILE or --accounting PATH")
	case len(policies) == 0:
		return cli.Usagef("--policy is empty: name one, such as mlfq")
	case s.schedule != "" && len(policies) > 1:
		return cli.Usagef("--schedule holds one policy's schedule: choose it with --policy")
	}
	for _, setting := range s.settings {
		if name, _, assigned := strings.Cut(setting, "="); !assigned || name == "" {
			return cli.Usagef("--set %s: write NAME=VALUE, such as quanta=5m,1h", setting)
		} else if strings.EqualFold(strings.TrimSpace(name), "policy") {
			return cli.Usagef("--set %s: use --policy", setting)
		}
	}
	return s.checkFederation()
}

func (s *simulation) run(command *cobra.Command) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(replayGCPercent)
	}
	status := newStatusLine(command.ErrOrStderr())
	defer status.show("")
	status.show("reading the log")
	if len(s.swfs) > 1 {
		return s.federate(command, status)
	}
	site, err := s.readSite()
	if err != nil {
		return err
	}
	clusters, err := s.clusters(site)
	if err != nil {
		return err
	}
	if err := s.checkOutputs(); err != nil {
		return err
	}
	var results []*sim.Result
	err = s.profiled(func() (err error) {
		results, err = replayEach(command.Context(), clusters, len(site.Workload.Jobs), status)
		return err
	})
	if status.show(""); err != nil {
		return err
	}
	comparison := report.Compare(site, results)
	comparison.Log, comparison.Settings = s.describeLog(), s.settings
	show := comparison.WriteTable
	if s.json {
		show = comparison.WriteJSON
	}
	err = errors.Join(show(command.OutOrStdout()), writeFile(s.schedule, results[0].WriteSchedule), writeFile(s.html, comparison.WriteHTML))
	if _, last := results[0].Span(); err == nil && last == 0 {
		return fmt.Errorf("no job of the log could run: %s", results[0].Dropped)
	}
	return err
}

func (s *simulation) readSite() (*sim.Site, error) {
	read := func() (*sim.Workload, error) { return sim.ReadSWF(s.swfs[0]) }
	if len(s.swfs) == 0 {
		read = func() (*sim.Workload, error) { return sim.ReadAccounting(s.accounting...) }
	}
	workload, err := read()
	if err != nil {
		return nil, err
	}
	site, err := sim.NewSite(workload, s.setup)
	if err != nil {
		return nil, err
	}
	return site, s.additions.addTo(site)
}

func (s *simulation) describeLog() string {
	if len(s.accounting) > 2 {
		return fmt.Sprintf("%s and %d more", s.accounting[0], len(s.accounting)-1)
	}
	return strings.Join(slices.Concat(s.swfs, s.accounting), " and ")
}

func (s *simulation) clusters(site *sim.Site) (clusters []*sim.Cluster, err error) {
	for _, policy := range s.policies {
		settings := []pbs.Setting{{Name: "policy", Value: pbs.Text(policy)}}
		for _, typed := range s.settings {
			settings = append(settings, parseSetting(typed))
		}
		cluster, err := site.NewCluster(settings...)
		if err != nil {
			// The exit status is not the server's.
			return nil, errors.New("set sched: " + err.Error())
		}
		clusters = append(clusters, cluster)
	}
	return clusters, nil
}

// parseSetting reads NAME[.RESOURCE]=VALUE, with += or -= too.
func parseSetting(typed string) pbs.Setting {
	name, value, _ := strings.Cut(typed, "=")
	setting := pbs.Setting{Value: pbs.Text(strings.TrimSpace(value))}
	for _, op := range []pbs.Op{pbs.Add, pbs.Subtract} {
		if plain, has := strings.CutSuffix(name+"=", string(op)); has {
			name, setting.Op = plain, op
		}
	}
	setting.Name, setting.Resource, _ = strings.Cut(strings.TrimSpace(name), ".")
	return setting
}

// checkOutputs finds out before a long replay that its results can be written,
// and over nothing that is needed.
func (s *simulation) checkOutputs() error {
	var taken []os.FileInfo
	for _, path := range slices.Concat(s.swfs, s.accounting, s.setup.Dumps) {
		if info, err := os.Stat(path); err == nil {
			taken = append(taken, info)
		}
	}
	for _, path := range []string{s.schedule, s.html, s.profile} {
		if info, err := os.Stat(path); path == "" || err == nil && !info.Mode().IsRegular() && !info.IsDir() {
			continue
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return err
		}
		info, err := file.Stat()
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		if slices.ContainsFunc(taken, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			return fmt.Errorf("%s is named twice, and would be overwritten: give each output a file of its own", path)
		}
		taken = append(taken, info)
	}
	return nil
}

// writeFile does nothing without a path.
func writeFile(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	if err = write(buffered); err == nil {
		err = buffered.Flush()
	}
	return errors.Join(err, file.Close())
}

func (s *simulation) profiled(work func() error) error {
	if s.profile == "" {
		return work()
	}
	return writeFile(s.profile, func(to io.Writer) error {
		if err := pprof.StartCPUProfile(to); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
		return work()
	})
}

// replayEach gives each cluster a clock of its own, and a core if there is one.
func replayEach(ctx context.Context, clusters []*sim.Cluster, jobs int, status *statusLine) ([]*sim.Result, error) {
	const showEvery = 100 * time.Millisecond
	var (
		mu    sync.Mutex
		shown time.Time
		total int
	)
	results := make([]*sim.Result, len(clusters))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, cluster := range clusters {
		counted := 0
		progress := func(done int) {
			mu.Lock()
			defer mu.Unlock()
			if total, counted = total+done-counted, done; time.Since(shown) >= showEvery {
				status.show(fmt.Sprintf("replaying %d jobs: %d%%", jobs, 100*total/(jobs*len(clusters))))
				shown = time.Now()
			}
		}
		group.Go(func() error {
			replayed, err := sim.Replay(ctx, progress, cluster)
			copy(results[i:], replayed)
			return err
		})
	}
	return results, group.Wait()
}

// statusLine is a line of a terminal that is written over. Elsewhere it is silent.
type statusLine struct {
	terminal io.Writer
	text     string
}

func newStatusLine(to io.Writer) *statusLine {
	if !cli.IsTerminal(to) {
		to = io.Discard
	}
	return &statusLine{terminal: to}
}

func (l *statusLine) show(text string) {
	if text != l.text {
		fmt.Fprintf(l.terminal, "\r%*s\r%s", len(l.text), "", text)
		l.text = text
	}
}
