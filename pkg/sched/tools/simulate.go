// Package tools is the subcommands of pbssched, which run the scheduler's
// methods on files and need no cluster.
package tools

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

// Simulate is pbssched simulate.
func Simulate() *cobra.Command {
	command := cli.New("simulate --swf FILE [--policy P] [--set NAME=VALUE]... [--schedule OUT.csv] [--json]", "Replay a job log under a policy", "")
	flags := command.Flags()
	swf := flags.String("swf", "", "a log in the Standard Workload Format")
	policy := flags.String("policy", "mlfq", "the policy")
	sets := flags.StringArray("set", nil, "a setting of the scheduler")
	schedule := flags.String("schedule", "", "write the schedule to this CSV file")
	profile := flags.String("cpu-profile", "", "write a CPU profile to this file")
	flags.Bool("json", true, "print JSON")
	command.Args = cobra.NoArgs
	command.RunE = func(command *cobra.Command, _ []string) error {
		debug.SetGCPercent(400)
		if *profile != "" {
			file, err := os.Create(*profile)
			if err != nil {
				return err
			}
			if err := pprof.StartCPUProfile(file); err != nil {
				return err
			}
			defer pprof.StopCPUProfile()
		}
		workload, err := sim.ReadSWF(*swf)
		if err != nil {
			return err
		}
		if len(workload.Jobs) == 0 {
			return fmt.Errorf("%s has no job that can be replayed", *swf)
		}
		cluster := sim.NewCluster("sim", workload)
		cluster.AddNodes(workload.Machine.Nodes)
		for _, set := range append([]string{"policy=" + *policy}, *sets...) {
			name, value, _ := strings.Cut(set, "=")
			if err := cluster.SetSched(pbs.Setting{Name: name, Value: pbs.Text(value)}); err != nil {
				return err
			}
		}
		results, err := sim.Replay(command.Context(), nil, cluster)
		if err != nil {
			return err
		}
		if *schedule != "" {
			file, err := os.Create(*schedule)
			if err != nil {
				return err
			}
			defer file.Close()
			if err := results[0].WriteSchedule(file); err != nil {
				return err
			}
		}
		return json.NewEncoder(command.OutOrStdout()).Encode(results[0].Metrics())
	}
	return command
}
