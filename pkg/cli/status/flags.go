package status

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/cli"
)

// onlyWith refuses any given flag whose letter is not among those that go with
// the named form of a command.
func onlyWith(flags *pflag.FlagSet, form, letters string) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		if flag.Shorthand == "" && strings.HasPrefix(form, "--") && "--"+flag.Name != form {
			err = conflict("--" + flag.Name + " does not go with " + form)
		} else if !strings.Contains(letters, flag.Shorthand) {
			err = conflict("-" + flag.Shorthand + " does not go with " + form)
		}
	})
	return err
}

// count is how many of the flags are set.
func count(flags ...bool) (set int) {
	for _, flag := range flags {
		if flag {
			set++
		}
	}
	return set
}

// splitUsers reads the values of -u. An empty name is refused, so that an unset
// $USER does not select everyone's jobs.
func splitUsers(lists []string) (users []string, err error) {
	for _, list := range lists {
		for user := range strings.SplitSeq(list, ",") {
			if user = strings.TrimSpace(user); user == "" || strings.HasPrefix(user, "@") {
				return nil, cli.Usagef("illegal -u value %q: write USER[@HOST],...", list)
			}
			users = append(users, user)
		}
	}
	return users, nil
}
