package status

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// relation is an OP of qselect.
type relation string

const (
	equalTo     relation = ".eq."
	notEqualTo  relation = ".ne."
	lessThan    relation = ".lt."
	atMost      relation = ".le."
	greaterThan relation = ".gt."
	atLeast     relation = ".ge."
)

// cutRelation splits NAME.OP.VALUE at its first OP. Without one, all of the
// text is the value.
func cutRelation(text string) (name string, op relation, value string) {
	for at := 0; at+len(equalTo) <= len(text); at++ {
		switch op := relation(strings.ToLower(text[at : at+len(equalTo)])); op {
		case equalTo, notEqualTo, lessThan, atMost, greaterThan, atLeast:
			return text[:at], op, text[at+len(op):]
		}
	}
	return "", equalTo, text
}

func (r relation) holds(order int) bool {
	switch r {
	case notEqualTo:
		return order != 0
	case lessThan:
		return order < 0
	case atMost:
		return order <= 0
	case greaterThan:
		return order > 0
	case atLeast:
		return order >= 0
	}
	return order == 0
}

// criterion compares an attribute, as qstat -f names it, with a value.
type criterion struct {
	attribute string
	op        relation
	want      pbs.Value
}

// admits is true of a job without the attribute only for "not equal".
func (c criterion) admits(attributes []pbs.Attribute) bool {
	have, ok := find(attributes, c.attribute)
	switch {
	case !ok:
		return c.op == notEqualTo
	case c.want.Kind == pbs.KindTime:
		return c.op.holds(cmp.Compare(pbs.Time(have.N).Unix(), pbs.Time(c.want.N).Unix()))
	case c.want.Kind.Numeric():
		return c.op.holds(cmp.Compare(have.N, c.want.N))
	}
	return c.op.holds(strings.Compare(have.Text, c.want.Text))
}

// criteria must all hold.
type criteria []criterion

func (all criteria) admit(job *pbs.JobStatus) bool {
	if len(all) == 0 {
		return true
	}
	attributes := jobattr.List(job)
	for _, one := range all {
		if !one.admits(attributes) {
			return false
		}
	}
	return true
}

// criterionFlag is a flag that tests an attribute. One without an attribute
// names it in its value.
type criterionFlag struct {
	letter, name, attribute, usage string
}

var criterionFlags = [...]criterionFlag{
	{"N", "name", jobattr.Name, "with this `NAME`"},
	{"A", "account", jobattr.Account, "with this `ACCOUNT`"},
	{"P", "project", jobattr.Project, "in this `PROJECT`"},
	{"h", "holds", "Hold_Types", "with exactly these `HOLDS`"},
	{"r", "rerunnable", jobattr.Rerunable, "rerunnable or not: `y|n`"},
	{"p", "priority", jobattr.Priority, "by priority: `[OP]N`"},
	{"c", "checkpoint", jobattr.Checkpoint, "by checkpoint setting: `[OP]VALUE`"},
	{"a", "start-after", jobattr.ExecutionTime, "by the time given to qsub -a: `[OP]TIME`"},
	{"t", "time", "", "by a time, `K[OP]TIME`, where K is a (as -a), c (created), e (eligible),\nm (modified), q (queued), s (started) or t (estimated start)"},
}

const resourcesFlag = "resources"

func declareCriteria(flags *pflag.FlagSet) {
	for _, flag := range criterionFlags {
		flags.StringArrayP(flag.name, flag.letter, nil, flag.usage)
	}
	flags.StringArrayP(resourcesFlag, "l", nil, "by requested resources: `NAME.OP.VALUE`,...")
}

// valuesOf is each use of a flag. GetStringArray would lose an empty one.
func valuesOf(flags *pflag.FlagSet, name string) []string {
	return flags.Lookup(name).Value.(pflag.SliceValue).GetSlice()
}

// parseCriteria reads all of the criteria but those on resources.
func parseCriteria(flags *pflag.FlagSet, now time.Time) (all criteria, err error) {
	for _, flag := range criterionFlags {
		for _, text := range valuesOf(flags, flag.name) {
			one, err := flag.parse(text, now)
			if err != nil {
				return nil, cli.Usagef("illegal -%s value %q: %v", flag.letter, text, err)
			}
			all = append(all, one)
		}
	}
	return all, nil
}

func (f criterionFlag) parse(text string, now time.Time) (c criterion, err error) {
	if text == "" {
		return c, errors.New("it is empty")
	}
	c = criterion{attribute: f.attribute, op: equalTo, want: pbs.String(text)}
	switch f.letter {
	case "N", "A", "P":
		return c, nil
	case "h":
		holds, err := pbs.ParseHolds(text)
		c.want = pbs.String(holds.String())
		return c, err
	case "r":
		c.want, err = pbs.ParseValue(pbs.KindBool, text)
		return c, err
	case "t":
		if c.attribute, err = timeAttribute(text[0]); err != nil {
			return c, err
		}
		text = text[1:]
	}
	var stray string
	if stray, c.op, text = cutRelation(text); stray != "" {
		return c, fmt.Errorf("leave out %q before %s", stray, c.op)
	}
	switch f.letter {
	case "p":
		c.want, err = pbs.ParseValue(pbs.KindLong, text)
	case "c":
		c.want = pbs.String(text)
	default:
		c.want, err = parseMoment(text, now)
	}
	return c, err
}

func timeAttribute(letter byte) (string, error) {
	switch letter {
	case 'a':
		return jobattr.ExecutionTime, nil
	case 'c', 'e', 'm', 'q', 's':
		return string(letter) + "time", nil
	case 't':
		return "estimated.start_time", nil
	case 'g':
		return "", errors.New("eligible_time is not kept: use e for the time at which a job became eligible")
	}
	return "", errors.New("start with one of the letters a, c, e, m, q, s and t")
}

// parseMoment reads [[CC]YY]MMDDhhmm[.SS]. What is left out is as it is now,
// unlike in qsub -a, because most of these times are past.
func parseMoment(text string, now time.Time) (pbs.Value, error) {
	digits, seconds, dotted := strings.Cut(text, ".")
	if !dotted {
		seconds = "00"
	}
	if len(digits) == 8 || len(digits) == 10 {
		digits = now.Format("2006")[:12-len(digits)] + digits
	}
	moment, err := time.ParseInLocation("200601021504 05", digits+" "+seconds, now.Location())
	if err != nil {
		return pbs.Value{}, errors.New("write a real date as [[CC]YY]MMDDhhmm[.SS], such as 01311730")
	}
	return pbs.Value{Kind: pbs.KindTime, N: int64(pbs.TimeOf(moment))}, nil
}

// addResources reads -l, for which the server must say what type each
// resource has.
func (all *criteria) addResources(config *pbs.Config, lists []string) error {
	for _, list := range lists {
		for text := range strings.SplitSeq(list, ",") {
			one, err := parseResourceCriterion(strings.TrimSpace(text), config)
			if err != nil {
				return err
			}
			*all = append(*all, one)
		}
	}
	return nil
}

func parseResourceCriterion(text string, config *pbs.Config) (criterion, error) {
	name, op, value := cutRelation(text)
	if name == "" {
		name, value, _ = strings.Cut(text, "=")
	}
	if name == "" || value == "" {
		return criterion{}, cli.Usagef("illegal -l value %q: write NAME.OP.VALUE, such as ncpus.gt.4", text)
	}
	attribute := jobattr.ResourceList + "." + name
	def, ok := config.Resource(name)
	if !ok {
		return criterion{}, pbs.ErrUnknownResource.Err().On(attribute)
	}
	want, err := pbs.ParseValue(def.Kind, value)
	if err != nil {
		return criterion{}, pbs.ErrBadValue.Because("%q: %v", value, err).On(attribute)
	}
	return criterion{attribute: attribute, op: op, want: want}, nil
}
