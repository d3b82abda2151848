package sim

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The fields of the Standard Workload Format that are read, counted from 0.
const (
	swfNumber    = 0
	swfSubmit    = 1
	swfWait      = 2
	swfRun       = 3
	swfAllocated = 4
	swfWidth     = 7
	swfWalltime  = 8
	swfUser      = 11
	swfGroup     = 12
	swfProgram   = 13
	swfFields    = 18
)

// swfEpoch stands in for a missing UnixStartTime, since time 0 means "not yet".
const swfEpoch = 946_684_800

// maxSeconds is some 300 years, and keeps sums of milliseconds from overflowing.
const maxSeconds = 10_000_000_000

type swfReader struct {
	workload     Workload
	procs, nodes int64
	unixStart    int64
	orders       map[swfOrder]*Order
	programs     map[int64]string
}

type swfOrder struct{ user, group, width, walltime int64 }

// ReadSWF reads a log in the Standard Workload Format. Its machine has a node
// for each processor, so that a suspended job resumes on those that it left. The
// Machine is empty if the header does not give its size.
func ReadSWF(path string) (*Workload, error) {
	r := &swfReader{orders: map[swfOrder]*Order{}, programs: map[int64]string{}}
	err := eachLine(path, func(line string) error {
		if comment, is := strings.CutPrefix(line, ";"); is {
			return r.header(comment)
		}
		return r.record(line)
	})
	if err != nil {
		return nil, err
	}
	w := &r.workload
	if len(w.Jobs)+w.Dropped.Jobs() == 0 {
		return nil, fmt.Errorf("%s has no jobs: after its header, an SWF log has a line of %d numbers for each", path, swfFields)
	}
	w.Origin = pbs.Time(0).Add(seconds(cmp.Or(r.unixStart, swfEpoch)))
	for i := range w.Jobs {
		w.Jobs[i].Arrival += w.Origin
	}
	w.sortJobs()
	if procs := cmp.Or(r.procs, r.nodes); procs > 0 {
		w.Machine = Machine{Source: "from the log's header"}
		w.Machine.add(int(procs), pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(1)))
	}
	return w, nil
}

func seconds(count int64) pbs.Duration { return pbs.Duration(count) * pbs.Second }

func (r *swfReader) header(comment string) error {
	name, value, _ := strings.Cut(comment, ":")
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	number := func(into *int64, most int64) error {
		// A partitioned machine is written as "416 (352 64)".
		word, _, _ := strings.Cut(value, " ")
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil || n > most {
			return fmt.Errorf("%s is %q: write a whole number of at most %d", name, pbs.Excerpt(value), most)
		}
		*into = max(n, 0)
		return nil
	}
	switch strings.ToLower(name) {
	case "maxprocs":
		return number(&r.procs, maxNodes)
	case "maxnodes":
		return number(&r.nodes, maxNodes)
	case "unixstarttime":
		return number(&r.unixStart, maxSeconds)
	case "acknowledge":
		r.workload.Credit = value
	}
	return nil
}

func parseSWFRecord(line string) (fields [swfFields]int64, err error) {
	count := 0
	for word := range strings.FieldsSeq(line) {
		if count++; count > swfFields {
			continue
		}
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil || n > maxSeconds {
			// Times of less than a second are rounded up, so that such a job still runs.
			decimal, err := strconv.ParseFloat(word, 64)
			if err != nil || math.IsNaN(decimal) || math.Abs(decimal) > maxSeconds && isTime(count-1) {
				return fields, fmt.Errorf("field %d is %q: a job is %d numbers of at most %d with blanks between, -1 is for unknown, and a comment starts with ;",
					count, pbs.Excerpt(word), swfFields, maxSeconds)
			}
			n = int64(math.Ceil(max(min(decimal, 1<<53), -1)))
		}
		fields[count-1] = n
	}
	if count != swfFields {
		return fields, fmt.Errorf("the line has %d fields, and a job has %d: complete or remove it", count, swfFields)
	}
	return fields, nil
}

func (r *swfReader) record(line string) error {
	fields, err := parseSWFRecord(line)
	if err != nil {
		return err
	}
	w, id := &r.workload, strconv.FormatInt(fields[swfNumber], 10)
	key := swfOrder{fields[swfUser], fields[swfGroup], fields[swfWidth], fields[swfWalltime]}
	if key.width <= 0 {
		key.width = fields[swfAllocated]
	}
	switch {
	case fields[swfSubmit] < 0:
		w.Dropped.add("no submit time", id)
	case fields[swfRun] <= 0:
		w.Dropped.add("no run time", id)
	case key.width <= 0:
		w.Dropped.add("no number of processors", id)
	case key.walltime <= 0:
		w.Dropped.add("no requested time", id)
	default:
		w.Jobs = append(w.Jobs, Job{
			Order: r.order(key), ID: id, Name: r.program(fields[swfProgram]),
			Arrival: pbs.Time(seconds(fields[swfSubmit])), Length: seconds(fields[swfRun]), Waited: seconds(max(fields[swfWait], -1)),
		})
	}
	return nil
}

func (r *swfReader) order(key swfOrder) *Order {
	order := r.orders[key]
	if order == nil {
		order = &Order{
			Caller: callerOf(numbered("user", key.user), numbered("group", key.group)),
			Asked: []pbs.Ask{
				{Name: pbs.ResSelect, Value: strconv.FormatInt(key.width, 10) + ":ncpus=1"},
				{Name: pbs.ResWalltime, Value: seconds(key.walltime).String()},
			},
		}
		r.orders[key] = order
	}
	return order
}

func (r *swfReader) program(number int64) string {
	if r.programs[number] == "" {
		r.programs[number] = numbered("program", number)
	}
	return r.programs[number]
}

// numbered is a name for a user, group or program, of which SWF gives only a number.
func numbered(kind string, number int64) string {
	if number < 0 {
		return kind
	}
	return kind + strconv.FormatInt(number, 10)
}

func isTime(field int) bool {
	return field == swfSubmit || field == swfWait || field == swfRun || field == swfWalltime
}
