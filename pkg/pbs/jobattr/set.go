package jobattr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The setters say how to write a value; Apply adds the name and the text at fault.

// checkPrintable keeps what goes into listings, logs and mail headers on one
// line, and free of terminal escapes.
func checkPrintable(value string) error {
	if !utf8.ValidString(value) || strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return errors.New("write printable UTF-8 text")
	}
	return nil
}

func setLabel(field *string, value string) error {
	if len(value) > pbs.MaxNameLength {
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(value), pbs.MaxNameLength)
	}
	*field = strings.TrimSpace(value)
	return checkPrintable(*field)
}

// setName turns blanks into underscores, because clients split qstat's table
// at white space.
func setName(e edit, value string) error {
	name := strings.Join(strings.Fields(value), "_")
	if len(name) > pbs.MaxNameLength {
		return &pbs.Error{Code: pbs.ErrInvalidRequest, Message: "Job name is too long",
			Detail: fmt.Sprintf("it has %d bytes, and the limit is %d", len(name), pbs.MaxNameLength)}
	}
	if name == "" {
		return errors.New("a job needs a name")
	}
	if e.When != AtSubmission {
		e.FileStem = cmp.Or(e.FileStem, e.Name)
	}
	e.Name = name
	return checkPrintable(name)
}

func setCheckpoint(e edit, value string) error {
	if _, err := pbs.ParseCheckpoint(value); err != nil {
		return err
	}
	return setLabel(&e.Checkpoint, value)
}

// lastSecond is the end of the year 9999.
const lastSecond = 253402300799

func setExecutionTime(e edit, value string) error {
	seconds, err := strconv.ParseInt(cmp.Or(value, "0"), 10, 64)
	if err != nil || seconds < 0 || seconds > lastSecond {
		return errors.New("write the seconds since 1970, or use -a")
	}
	e.NotBefore = pbs.Time(seconds * int64(pbs.Second))
	return nil
}

// setIdentity reads NAME[@HOST][,...], where an entry for this cluster comes
// before one without a host.
func setIdentity(e edit, field *string, value string) error {
	var general, particular []string
	for _, item := range pbs.SplitList(value) {
		name, host, _ := strings.Cut(item, "@")
		switch {
		case name == "" || name[0] == '-' || strings.ContainsAny(name, ":/"):
			return errors.New("write NAME[@HOST][,...]")
		case host == "":
			general = append(general, name)
		case e.isThisCluster(host):
			particular = append(particular, name)
		}
	}
	chosen := slices.Concat(particular, slices.Compact(general))
	switch {
	case len(chosen) > len(particular)+1:
		return errors.New("give one name, or one for each host")
	case len(chosen) > 0:
		return setLabel(field, chosen[0])
	case value != "":
		return errors.New("no entry is for this cluster; leave out the @HOST")
	}
	*field = ""
	return nil
}

func setJoin(e edit, value string) error {
	switch value {
	case "oe", "eo":
		e.Join = value
	case "n", "":
		e.Join = ""
	case "y", "yes":
		return errors.New("that is Grid Engine's spelling; write -j oe")
	default:
		return errors.New("write oe (all in the output file), eo (all in the error file) or n")
	}
	return nil
}

// setLetters reads some of the allowed letters, or n for none.
func setLetters(field *string, value, allowed string) error {
	var letters string
	for _, letter := range value {
		switch {
		case value == "n" || strings.ContainsRune(letters, letter):
		case strings.ContainsRune(allowed, letter):
			letters += string(letter)
		default:
			return fmt.Errorf("write some of the letters %q, or n alone", allowed)
		}
	}
	*field = letters
	return nil
}

func setMailPoints(e edit, value string) error {
	switch value {
	case "n", "p":
		e.MailPoints = "n"
		return nil
	case "j":
		return errors.New("j needs a, b or e beside it")
	}
	return setLetters(&e.MailPoints, strings.ReplaceAll(value, ",", ""), "abefj")
}

func setMailUsers(e edit, value string) error {
	const mostAddresses = 100
	addresses := pbs.SplitList(value)
	if len(addresses) > mostAddresses {
		return fmt.Errorf("give at most %d addresses", mostAddresses)
	}
	for i, address := range addresses {
		// A directive is not expanded by any shell, and this has one meaning.
		if user, host, _ := strings.Cut(address, "@"); slices.Contains([]string{"$USER", "${USER}", "$LOGNAME", "${LOGNAME}"}, user) {
			address = strings.TrimSuffix(cmp.Or(e.Owner, "user")+"@"+host, "@")
		}
		if strings.ContainsAny(address, ` <>()";:|/\$`) || strings.ContainsAny(address[:1], "-@") || strings.Count(address, "@") > 1 || strings.HasSuffix(address, "@") {
			return errors.New("write USER[@HOST][,...]")
		}
		if err := setLabel(&addresses[i], address); err != nil {
			return err
		}
	}
	e.MailUsers = addresses
	return nil
}

func setInteger(field *int, value string, least, most int) error {
	n, err := strconv.Atoi(cmp.Or(strings.TrimSpace(value), "0"))
	if err != nil || n < least || n > most {
		return fmt.Errorf("write a whole number from %d to %d", least, most)
	}
	*field = n
	return nil
}

func setPriority(e edit, value string) error { return setInteger(&e.Priority, value, -1024, 1023) }

func setMaxRunning(e edit, value string) error {
	if value == "" {
		e.MaxRunning = 0
		return nil
	}
	return setInteger(&e.MaxRunning, value, 1, pbs.MaxArrayIndex)
}

func setKillDelay(e edit, value string) error {
	if value == "" {
		e.KillDelay = nil
		return nil
	}
	var seconds int
	err := setInteger(&seconds, value, 0, int(pbs.Day.Seconds()))
	e.KillDelay = new(pbs.Duration(seconds) * pbs.Second)
	return err
}

func setTruth(field *bool, value string) (err error) {
	*field, err = pbs.ParseBool(cmp.Or(value, "n"))
	return err
}

func setRerunable(e edit, value string) error {
	rerunnable, err := pbs.ParseBool(cmp.Or(value, "y"))
	if err != nil {
		return errors.New("write y or n")
	}
	e.NotRerunnable = !rerunnable
	return nil
}

func setSandbox(e edit, value string) error {
	e.Sandbox = strings.EqualFold(value, "PRIVATE")
	if !e.Sandbox && value != "" && !strings.EqualFold(value, "HOME") {
		return errors.New("write PRIVATE or HOME; -d DIR starts the job in another directory")
	}
	return nil
}

func setUmask(e edit, value string) error {
	if value == "" {
		e.Umask = nil
		return nil
	}
	mask, err := strconv.ParseUint(value, 8, 9)
	if err != nil {
		return errors.New("write an octal mask up to 777, such as 022")
	}
	e.Umask = new(int(mask))
	return nil
}

// setArray reads LIST[%MAX].
func setArray(e edit, value string, torque bool) error {
	if len(e.Indices) > 0 && e.TorqueArray != torque {
		return errors.New("give -J or -t, not both")
	}
	list, limit, limited := strings.Cut(value, "%")
	indices, err := pbs.ParseIndices(list)
	if errors.Is(err, pbs.ErrTooManyIndices) || indices.Count() > pbs.MaxSubjobs {
		return pbs.ErrArraySize.Because("%q has more than %d indices; split it into several arrays", pbs.Excerpt(value), pbs.MaxSubjobs)
	}
	if err != nil {
		return err
	}
	e.Indices, e.TorqueArray = indices, torque
	if limited && setInteger(&e.MaxRunning, limit, 1, pbs.MaxArrayIndex) != nil {
		return errors.New("after the % write how many subjobs may run at once, at least 1")
	}
	return nil
}

func onlyDefault(value, usual, reason string) error {
	if value != "" && !strings.EqualFold(value, usual) {
		return fmt.Errorf("%s; leave it out", reason)
	}
	return nil
}

func onlyFalse(value, reason string) error {
	if wanted, err := pbs.ParseBool(value); err == nil && !wanted {
		return nil
	}
	return onlyDefault(value, "", reason)
}
