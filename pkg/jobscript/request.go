package jobscript

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// Setting is a job attribute with the option that gave it.
type Setting struct {
	pbs.Setting
	From Option
}

// Variable is one entry of -v.
type Variable struct {
	Name, Value string
	// Inherit is true for a bare name, which takes qsub's own value.
	Inherit bool
	Origin  Origin
}

// Request is what all the options say together.
type Request struct {
	// Settings has each attribute and resource once.
	Settings []Setting
	// Queue is -q and WorkDir is -w; their Letter is 0 if they were not given.
	Queue, WorkDir Option
	// Holds is qsub's -h, or the list of qalter's.
	Holds *pbs.Holds
	// Variables may repeat a name, and then the last counts.
	Variables []Variable
	ExportAll bool
	// RunOperand is Torque's -x: with -I, the operand is a command.
	RunOperand bool
	// Quiet is -z, Patience -b and ScriptArguments -F.
	Quiet           bool
	Patience        time.Duration
	ScriptArguments []pbs.Text
	// Notes says what was asked for and does not apply.
	Notes []string

	grammar Grammar
	now     time.Time
}

// Combine applies options in order, which must be that of their Source. A time
// that -a gives in part is the next such after now.
func (g Grammar) Combine(options []Option, now time.Time) (*Request, error) {
	r := &Request{grammar: g, now: now}
	for _, option := range options {
		if err := r.add(option); err != nil {
			return nil, err
		}
		if len(r.Settings) > jobattr.MaxSettings {
			return nil, option.Illegal("a job can have at most %d attributes and resources", jobattr.MaxSettings)
		}
	}
	return r, nil
}

// Prefix is the last -C, or else usual.
func Prefix(options []Option, usual string) string {
	for _, option := range options {
		if option.Letter == 'C' {
			usual = option.Value
		}
	}
	return usual
}

// Find returns the setting with that full name, in any letter case, or nil.
func (r *Request) Find(name string) *Setting {
	name, resource, _ := strings.Cut(name, ".")
	at := slices.IndexFunc(r.Settings, func(s Setting) bool {
		return strings.EqualFold(s.Resource, resource) && strings.EqualFold(s.Name, name)
	})
	if at < 0 {
		return nil
	}
	return &r.Settings[at]
}

// Attributes is the settings as the server takes them.
func (r *Request) Attributes() []pbs.Setting {
	settings := make([]pbs.Setting, len(r.Settings))
	for i, setting := range r.Settings {
		settings[i] = setting.Setting
	}
	return settings
}

// Notef records something that does not apply. Only the first few are kept.
func (r *Request) Notef(origin Origin, format string, args ...any) {
	if len(r.Notes) < maxNotes {
		r.Notes = append(r.Notes, Printable(fmt.Sprintf(format, args...), '?')+origin.String())
	}
}

// attributeOf is the attribute whose value is simply that of the option.
func attributeOf(letter byte) string {
	at := strings.IndexByte("AcdejkKmMNopPrRSu", letter)
	if at < 0 {
		return ""
	}
	return [...]string{
		jobattr.Account, jobattr.Checkpoint, jobattr.InitDir, jobattr.ErrorPath, jobattr.JoinPath, jobattr.KeepFiles,
		jobattr.KillDelay, jobattr.MailPoints, jobattr.MailUsers, jobattr.Name, jobattr.OutputPath, jobattr.Priority,
		jobattr.Project, jobattr.Rerunable, jobattr.RemoveFiles, jobattr.ShellPath, jobattr.UserList,
	}[at]
}

func unsupported(letter byte) string {
	switch letter {
	case 'G':
		return "it is for Windows; use -I -X"
	case 'D':
		return "a job cannot change its root directory; -d DIR sets where it starts"
	case 'T':
		return "a job cannot have a prologue of its own; put those commands in the script"
	case 'L':
		return "write the request as -l select=COUNT:ncpus=N:mem=SIZE"
	}
	return ""
}

func (r *Request) add(option Option) error {
	if reason := unsupported(option.Letter); reason != "" {
		return option.Origin.Errorf(StatusFailure, "-%c is not supported: %s", option.Letter, reason)
	}
	switch option.Letter {
	case 'a':
		return r.addStartTime(option)
	case 'b':
		seconds, err := strconv.ParseUint(option.Value, 10, 31)
		if r.Patience = time.Duration(seconds) * time.Second; err != nil {
			return option.Illegal("%q: write the seconds to keep trying an unreachable server", pbs.Excerpt(option.Value))
		}
	case 'C':
		if option.Origin.Source == Directives {
			r.Notef(option.Origin, "-C has no effect inside a script")
		}
	case 'f': // PBS's qsub would otherwise leave a process behind, which this one never does.
	case 'F':
		return r.addScriptArguments(option)
	case 'h':
		return r.addHolds(option)
	case 'I':
		r.set(option, jobattr.Interactive, "True")
	case 'X':
		r.set(option, jobattr.ForwardX11, "True")
	case 'x':
		r.RunOperand = true
	case 'J', 't':
		return r.addArray(option)
	case 'l':
		return r.addResources(option)
	case 'n':
		r.ask(option, request.NodeAccess, request.WholeNodes)
	case 'q':
		r.noteReplaced(r.Queue, option, r.Queue.Value, option.Value)
		r.Queue = option
	case 'v':
		return r.addVariables(option)
	case 'V':
		r.ExportAll = true
	case 'w':
		r.noteReplaced(r.WorkDir, option, r.WorkDir.Value, option.Value)
		r.WorkDir = option
	case 'W':
		return r.addAttributes(option)
	case 'z':
		r.Quiet = true
	default:
		if strings.IndexByte("ANP", option.Letter) >= 0 {
			r.noteUnexpanded(option, "-"+string(option.Letter), option.Value)
		}
		r.set(option, attributeOf(option.Letter), option.Value)
	}
	return nil
}

func (r *Request) noteUnexpanded(option Option, what, value string) {
	if option.Origin.Source == Directives && strings.Contains(value, "$") {
		r.Notef(option.Origin, "the $ in %s stays as typed, since no shell reads a directive", pbs.Excerpt(what))
	}
}

// set replaces an attribute. Dependencies and files to stage add up, if they
// come from one source.
func (r *Request) set(from Option, name, value string) {
	setting := Setting{pbs.Setting{Name: name, Value: pbs.Text(value)}, from}
	earlier := r.Find(name)
	switch {
	case earlier == nil:
		r.Settings = append(r.Settings, setting)
	case earlier.From.Origin.Source == from.Origin.Source && slices.Contains([]string{jobattr.Depend, jobattr.StageIn, jobattr.StageOut}, strings.ToLower(name)):
		earlier.Value += "," + setting.Value
	default:
		r.noteReplaced(earlier.From, from, string(earlier.Value), value)
		*earlier = setting
	}
}

// noteReplaced records that a script gave two values, of which the last stands.
func (r *Request) noteReplaced(earlier, later Option, old, value string) {
	if earlier.Origin.Source == Directives && later.Origin.Source == Directives && old != value {
		r.Notef(earlier.Origin, "-%c %s did not apply, because line %d replaces it", earlier.Letter, pbs.Excerpt(old), later.Origin.Line)
	}
}

// ask sets a resource. Within a script the first value stands, as in PBS.
func (r *Request) ask(from Option, resource, value string) {
	setting := Setting{pbs.Setting{Name: jobattr.ResourceList, Resource: resource, Value: pbs.Text(value)}, from}
	if why := request.WhyIdle(resource); why != "" && value != "" {
		r.Notef(from.Origin, "%s has no effect: %s", resource, why)
	}
	earlier := r.Find(setting.FullName())
	switch {
	case earlier == nil:
		r.Settings = append(r.Settings, setting)
	case earlier.From.Origin.Source != Directives || from.Origin.Source != Directives:
		*earlier = setting
	case earlier.Value != setting.Value:
		r.Notef(from.Origin, "%s did not apply, because line %d set %s first", pbs.Excerpt(resource+"="+value), earlier.From.Origin.Line, pbs.Excerpt(resource))
	}
}

func (r *Request) addHolds(option Option) error {
	holds := pbs.UserHold
	if r.grammar == Qalter {
		var err error
		if holds, err = pbs.ParseHolds(option.Value); err != nil {
			return option.Illegal("%v", err)
		}
	}
	r.Holds = &holds
	return nil
}

func (r *Request) addStartTime(option Option) error {
	start, err := ParseTime(option.Value, r.now)
	if err != nil {
		return option.Illegal("%q: %v", pbs.Excerpt(option.Value), err)
	}
	r.set(option, jobattr.ExecutionTime, strconv.FormatInt(max(start.Unix(), 1), 10))
	return nil
}

func (r *Request) addScriptArguments(option Option) error {
	words, err := splitWords(option.Value, false)
	if err != nil {
		return option.Illegal("%v", err)
	}
	r.ScriptArguments = nil
	for _, argument := range words {
		r.ScriptArguments = append(r.ScriptArguments, pbs.Text(argument.text))
	}
	return nil
}

// addArray lets -J and -t replace one another, since both give the indices.
func (r *Request) addArray(option Option) error {
	if r.grammar == Qalter {
		limit, found := strings.CutPrefix(option.Value, "%")
		if !found {
			return option.Illegal("an array's indices are fixed; -t %%MAX changes how many subjobs run at once")
		}
		r.set(option, jobattr.MaxRunSubjobs, limit)
		return nil
	}
	name := jobattr.ArrayIndices
	if option.Letter == 't' {
		name = jobattr.TorqueArray
	}
	if at := slices.IndexFunc(r.Settings, func(s Setting) bool { return s.From.Letter == 'J' || s.From.Letter == 't' }); at >= 0 {
		earlier := r.Settings[at].From
		r.noteReplaced(earlier, option, earlier.Value, option.Value)
		r.Settings = slices.Delete(r.Settings, at, at+1)
	}
	r.set(option, name, strings.Map(func(c rune) rune {
		if strings.ContainsRune(pastedDashes, c) {
			return '-'
		}
		return c
	}, option.Value))
	return nil
}
