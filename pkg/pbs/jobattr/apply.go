// Package jobattr maps a job's record to PBS's attribute names. Each attribute
// is declared once, in the table of table.go; Apply sets from it and List
// reads from it.
//
// The package runs inside the state machine, so it uses no clock, I/O or map
// order.
package jobattr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// Moment is how far a job has come when an attribute is set.
type Moment int

// The moments. What may be set at one may be set at those before it.
const (
	AtSubmission Moment = iota
	WhileWaiting
	WhileRunning
)

// Context is who sets attributes, when and where.
type Context struct {
	When Moment
	Role pbs.Role
	// Server and Host are the names by which a value may refer to this
	// cluster. A client leaves them empty, and so leaves that check to the
	// server.
	Server, Host string
}

func (c Context) isThisCluster(typed string) bool {
	return c.Server == "" || pbs.NamesCluster(typed, c.Server, c.Host)
}

// MaxSettings bounds the work that one request can cause.
const MaxSettings = 1000

// edit is a spec that is being changed. Its slices are shared with the
// published record, so setters replace them and never write into them.
type edit struct {
	*pbs.Spec
	Context
}

// Apply changes spec by the settings, in order, or not at all. Settings of
// Resource_List only edit spec.Asked; package request gives them meaning.
func Apply(spec *pbs.Spec, settings []pbs.Setting, context Context) error {
	if len(settings) > MaxSettings {
		return pbs.ErrInvalidRequest.Because("%d attributes were given, and the limit is %d", len(settings), MaxSettings)
	}
	next := *spec
	e := edit{&next, context}
	if context.When != AtSubmission {
		e.dropReplacedRequest(settings)
	}
	for _, setting := range settings {
		if refusal := e.apply(setting); refusal != nil {
			return refusal
		}
	}
	if next.Name == "" {
		next.Name = StdinName
	}
	// Nobody would be at the terminal of a second run.
	next.NotRerunnable = next.NotRerunnable || next.Interactive
	if refusal := cmp.Or(checkTogether(&next), checkFlexible(&next)); refusal != nil {
		return refusal
	}
	*spec = next
	return nil
}

func find(name string) *attribute {
	for i := range table {
		if strings.EqualFold(table[i].name, name) {
			return &table[i]
		}
	}
	return nil
}

func (e edit) apply(setting pbs.Setting) *pbs.Error {
	name := setting.FullName()
	refuse := func(code pbs.Code, format string, args ...any) *pbs.Error {
		return code.Because(format, args...).On(pbs.Excerpt(name)).For(name)
	}
	declared, value := find(setting.Name), string(setting.Value)
	switch {
	case declared == nil || setting.Resource != "" && declared.members == nil:
		return refuse(pbs.ErrUnknownAttribute, "jobs have no such attribute; the nearest is %s, and resources are asked for with -l", nearest(name))
	case setting.Op != pbs.Assign:
		return refuse(pbs.ErrBadValue, "a job's attributes are set with =, not %s", pbs.Excerpt(string(setting.Op)))
	case len(value) > pbs.MaxStringBytes && declared.name != Depend:
		return refuse(pbs.ErrBadValue, "the value has %d bytes, and the limit is %d", len(value), pbs.MaxStringBytes)
	case declared.name == ResourceList:
		return e.ask(setting.Resource, value)
	case declared.set == nil:
		return refuse(pbs.ErrReadOnly, "the server sets it")
	case e.When > declared.until && declared.until == AtSubmission:
		return refuse(pbs.ErrReadOnly, "it is fixed at submission; delete the job and submit it again")
	case e.When > declared.until:
		return refuse(pbs.ErrJobRunning, "it can be changed only while the job waits")
	case e.When == WhileRunning && e.Role < declared.runningRole:
		return refuse(pbs.ErrJobRunning, "once the job runs only an operator can change it")
	}
	err := declared.set(e, value)
	if refusal, ok := errors.AsType[*pbs.Error](err); ok {
		return refusal.For(name)
	}
	if err != nil {
		return refuse(pbs.ErrBadValue, "%q: %v", pbs.Excerpt(value), err)
	}
	return nil
}

func nearest(name string) string {
	var settable []string
	for _, declared := range table {
		if declared.set != nil {
			settable = append(settable, declared.name)
		}
	}
	return pbs.Nearest(name, settable)
}

// ask sets one resource, or with an empty value unsets it.
func (e edit) ask(resource, value string) *pbs.Error {
	name := ResourceList + "." + resource
	refuse := func(code pbs.Code, format string, args ...any) *pbs.Error {
		return code.Because(format, args...).On(pbs.Excerpt(name)).For(name)
	}
	value = strings.TrimSpace(value)
	switch {
	case resource == "" || checkPrintable(resource+value) != nil:
		return refuse(pbs.ErrBadValue, "%q: write NAME=VALUE in printable UTF-8 text", pbs.Excerpt(resource+"="+value))
	case e.When == WhileRunning && !slices.Contains([]string{pbs.ResWalltime, pbs.ResCPUTime}, strings.ToLower(resource)):
		return refuse(pbs.ErrJobRunning, "only walltime and cput can change once the job runs")
	}
	e.unask(func(asked string) bool { return strings.EqualFold(asked, resource) })
	if e.Shape == 0 {
		e.Verdicts = nil
	}
	if value != "" {
		e.Asked = append(e.Asked, pbs.Ask{Name: resource, Value: value})
	}
	if len(e.Asked) > MaxSettings {
		return refuse(pbs.ErrBadValue, "a job can ask for at most %d resources", MaxSettings)
	}
	return nil
}

func (e edit) unask(matches func(name string) bool) {
	e.Asked = slices.DeleteFunc(slices.Clone(e.Asked), func(ask pbs.Ask) bool { return matches(ask.Name) })
}

// dropReplacedRequest lets "qalter -l select=" replace a request that was
// made in the older forms, which could not stand beside it.
func (e edit) dropReplacedRequest(settings []pbs.Setting) {
	if slices.ContainsFunc(settings, func(s pbs.Setting) bool {
		return strings.EqualFold(s.FullName(), ResourceList+"."+pbs.ResSelect) && s.Value != ""
	}) {
		e.unask(request.ClashesWithSelect)
	}
}

// checkTogether refuses values that are each valid but contradict one another.
// The messages are those of PBS's qsub.
func checkTogether(spec *pbs.Spec) *pbs.Error {
	if spec.Interactive && len(spec.Indices) > 0 {
		return pbs.ErrBadValue.Because("an array cannot be interactive: leave out -I or -J").For(Interactive)
	}
	if spec.Display && !spec.Interactive {
		return pbs.ErrBadValue.Because("X11 is forwarded only for an interactive job: add -I").For(ForwardX11)
	}
	refuse := func(attribute, message, detail string) *pbs.Error {
		return &pbs.Error{Code: pbs.ErrInvalidRequest, Message: message, Detail: detail, Attribute: attribute}
	}
	array := len(spec.Indices) > 0
	switch {
	case !array && strings.Contains(spec.MailPoints, "j"):
		return refuse(MailPoints, "mail option 'j' can not be used without array job", "add -J, or leave out the j")
	case !array && spec.MaxRunning > 0:
		return refuse(MaxRunSubjobs, "Attribute has to be set on an array job", fmt.Sprintf("%s needs -J", MaxRunSubjobs))
	case array && spec.NotRerunnable && !spec.TorqueArray:
		return refuse(Rerunable, " cannot submit non-rerunable Array Job", "leave out -r n")
	case spec.Sandbox && spec.InitDir != "":
		return refuse(InitDir, "a job has one starting directory", "give -d or -W sandbox=PRIVATE, not both")
	}
	return nil
}
