// Package reserve has the commands that make, alter and delete reservations.
package reserve

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// options is the flags that pbs_rsub and pbs_ralter have alike, and the order that they make.
type options struct {
	pbs.Reserve
	// decisive is -I, which asks for the decision in the answer.
	decisive bool
	// steps are the flags as given, to be read once all are known.
	steps []func() error
}

// flag declares an option whose every value is passed to read.
func (o *options) flag(command *cobra.Command, letter, name, usage string, read func(string) error) {
	command.Flags().FuncP(name, letter, usage, func(value string) error {
		o.steps = append(o.steps, func() error {
			spelt := "-" + cmp.Or(letter, "-"+name)
			if strings.TrimSpace(value) == "" {
				return cli.Usagef("%s needs a value", spelt)
			}
			if err := read(value); err != nil {
				return cli.Usagef("illegal %s value: %v", spelt, err)
			}
			return nil
		})
		return nil
	})
}

func (o *options) read() error {
	for _, step := range o.steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (o *options) declare(command *cobra.Command) {
	now := time.Now()
	o.flag(command, "R", "start", "the start, as `TIME` [[[[CC]YY]MM]DD]hhmm[.SS]", moment(&o.Start, now))
	o.flag(command, "E", "end", "the end, as a `TIME`", moment(&o.End, now))
	o.flag(command, "D", "duration", "the `DURATION`, in seconds or as [[HH:]MM:]SS", duration(&o.Length))
	o.flag(command, "l", "resources", "`RESOURCES` as for qsub, such as select=2:ncpus=8; walltime stands for -D", o.addResources)
	o.flag(command, "N", "name", "the reservation's `NAME`", o.setting(jobattr.Name))
	o.flag(command, "U", "users", "the `USERS` who may submit beside the owner, as [+|-]USER[@HOST],...", list(&o.Users))
	o.flag(command, "G", "groups", "the `GROUPS` that may submit", list(&o.Groups))
	o.flag(command, "H", "submit-hosts", "the `HOSTS` from which jobs may be submitted", list(&o.Hosts))
	o.flag(command, "m", "mail", "mail on the `EVENTS` a(bort), b(egin), c(onfirm), e(nd), or n(ever); the default is ac", text(&o.MailPoints))
	o.flag(command, "M", "mail-to", "the `ADDRESSES` for mail", o.setting(jobattr.MailUsers))
	o.flag(command, "I", "decide", "print the decision, which takes no time whatever the `SECONDS`", func(value string) error {
		o.decisive = true
		if _, err := strconv.Atoi(value); err != nil {
			return fmt.Errorf("%q is no number of seconds", pbs.Excerpt(value))
		}
		return nil
	})
}

func moment(at *pbs.Time, now time.Time) func(string) error {
	return func(value string) error {
		parsed, err := jobscript.ParseTime(value, now)
		*at = pbs.TimeOf(parsed)
		return err
	}
}

func duration(length *pbs.Duration) func(string) error {
	return func(value string) (err error) {
		if *length, err = pbs.ParseDuration(value); err == nil && *length < pbs.Second {
			return fmt.Errorf("%q: give at least a second", pbs.Excerpt(value))
		}
		return err
	}
}

func text(to *string) func(string) error {
	return func(value string) error {
		*to = value
		return nil
	}
}

func list(entries *pbs.AccessList) func(string) error {
	return func(value string) error {
		if *entries = pbs.SplitList(value); len(*entries) == 0 {
			return fmt.Errorf("%q names nobody", pbs.Excerpt(value))
		}
		return nil
	}
}

func (o *options) setting(name string) func(string) error {
	return func(value string) error {
		o.Settings = append(o.Settings, pbs.Setting{Name: name, Value: pbs.Text(value)})
		return nil
	}
}

// addResources reads -l as qsub does.
func (o *options) addResources(value string) error {
	option := jobscript.Option{Letter: 'l', Value: value, Origin: jobscript.Origin{Source: jobscript.CommandLine}}
	request, err := jobscript.Qsub.Combine([]jobscript.Option{option}, time.Time{})
	if err != nil {
		return fmt.Errorf("%s", strings.TrimPrefix(err.Error(), "illegal -l value: "))
	}
	for _, setting := range request.Attributes() {
		if !strings.EqualFold(setting.Resource, pbs.ResWalltime) {
			o.Settings = append(o.Settings, setting)
		} else if err := duration(&o.Length)(string(setting.Value)); err != nil {
			return err
		}
	}
	return nil
}

// addAttributes reads -W, with the attributes that the command takes beside delete_idle_time.
func (o *options) addAttributes(others map[string]func(string) error) func(string) error {
	return func(value string) error {
		for _, item := range pbs.SplitList(value) {
			name, given, _ := strings.Cut(item, "=")
			read := others[name]
			if name == "delete_idle_time" {
				read = duration(&o.IdleLimit)
			} else if read == nil {
				return fmt.Errorf("%q is not one of the attributes that --help lists", pbs.Excerpt(name))
			}
			if err := read(given); err != nil {
				return err
			}
		}
		return nil
	}
}

// explain prints what PBS leaves to its logs.
func explain(command *cobra.Command, verdict *pbs.Verdict) {
	for _, note := range verdict.Notes {
		cli.Warnf(command, "%s", note)
	}
	if verdict.Denial == "" {
		return
	}
	if verdict.Occurrence == 0 {
		cli.Warnf(command, "%s was denied: %s", verdict.ID, verdict.Denial)
		return
	}
	cli.Warnf(command, "%s was denied for %s: %s", verdict.ID, verdict.Occurrence, verdict.Denial)
	if at := verdict.Earliest; at != 0 {
		cli.Warnf(command, "the earliest start that would fit is %s (-R %s)", at, at.Local().Format("200601021504.05"))
	}
}

// decision is the word that -I prints.
func decision(verdict *pbs.Verdict) string {
	if verdict.Denial != "" {
		return "DENIED"
	}
	return "CONFIRMED"
}
