package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// No log says how a job would have run at another width. A seeded job follows
// Amdahl's law, with a serial part that the planner is not told and that is
// unlike its default. Jobs that ask alike are taken for one application.
const leastSerial, mostSerial = 0.05, 0.5

// Flexing makes some of a log's parallel jobs flexible.
type Flexing struct {
	// Percent of the jobs with a walltime and several equal chunks become so.
	Percent int
	// Objective is empty for a control, in which the same jobs keep their shapes.
	Objective pbs.Objective
	Seed      uint64
}

// Flex is how a job's run time depends on its width.
type Flex struct {
	Objective pbs.Objective
	// Serial is the part of the run time on the log's CPUs that more would not shorten.
	Serial float64
	CPUs   int64
	// Walltime is the log's. A job that it ended did only that much work.
	Walltime pbs.Duration
}

// lengthOn leaves the length of a job without a Flex as it is.
func (j *Job) lengthOn(cpus int64) pbs.Duration {
	f := j.Flex
	if f == nil {
		return j.Length
	}
	return max(pbs.Duration(float64(min(j.Length, f.Walltime))*(f.Serial+(1-f.Serial)*float64(f.CPUs)/float64(cpus))+0.5), 1)
}

func (j *Job) objective() pbs.Objective {
	if j.Flex == nil {
		return ""
	}
	return j.Flex.Objective
}

// flexed is what the seeded jobs of one order become. It is zero if they cannot be flexible.
type flexed struct {
	order *Order
	flex  *Flex
	name  string
}

// SeedShapes lets jobs run on half and on twice their chunks too. It draws alike for
// every job, so a larger Percent only adds to the same ones.
func (s *Site) SeedShapes(flexing Flexing) {
	random := rand.New(rand.NewPCG(flexing.Seed, 1))
	known := map[*Order]flexed{}
	for i := range s.Workload.Jobs {
		job := &s.Workload.Jobs[i]
		chosen, serial := random.IntN(100) < flexing.Percent, leastSerial+random.Float64()*(mostSerial-leastSerial)
		if _, seen := known[job.Order]; !seen {
			known[job.Order] = s.flex(job, flexing.Objective, serial, len(known))
		}
		if f := known[job.Order]; chosen && f.order != nil && job.Deadline == 0 {
			job.Order, job.Flex, job.Name = f.order, f.flex, job.Name+f.name
		}
	}
	what := "may also run on half or twice their chunks, with the objective " + string(flexing.Objective)
	if flexing.Objective == "" {
		what = "are marked as flexible, but keep their shapes"
	}
	s.Notes = append(s.Notes, fmt.Sprintf("%d%% of the parallel jobs %s; the seed is %d.", flexing.Percent, what, flexing.Seed))
}

func (s *Site) flex(job *Job, objective pbs.Objective, serial float64, number int) flexed {
	draft, err := s.model.state.Draft(job.Caller, &state.Submit{Spec: &pbs.Spec{Asked: job.Asked}, Queue: job.Queue}, job.Arrival)
	if err != nil || s.model.state.NeverRuns(draft) != "" {
		return flexed{}
	}
	request := draft.Spec.Request
	count, walltime := request.Chunks[0].Count, request.Walltime()
	chunk, counted := strings.CutPrefix(job.Asked[0].Value, strconv.Itoa(count)+":")
	if !counted || len(request.Chunks) > 1 || count < 2 || 2*count > pbs.MaxChunks || walltime == 0 || cpusOf(draft) == 0 {
		return flexed{}
	}
	f := flexed{job.Order, &Flex{objective, serial, cpusOf(draft), walltime}, "-" + strconv.Itoa(number)}
	if objective == "" {
		return f
	}
	// The narrow shape gets the time that it would need without any serial part.
	half, order := (count+1)/2, *job.Order
	longer := seconds((walltime.Seconds()*int64(count) + int64(half) - 1) / int64(half))
	order.Asked = slices.DeleteFunc(slices.Clone(order.Asked), func(ask pbs.Ask) bool { return ask.Name == pbs.ResWalltime })
	order.Asked[0].Value = fmt.Sprintf("%d:%s|%d:%[2]s|%[4]d:%[2]s", half, chunk, count, 2*count)
	order.Asked = append(order.Asked, pbs.Ask{Name: pbs.ResWalltime, Value: fmt.Sprintf("%s|%s|%[2]s", longer, walltime)})
	f.order = &order
	return f
}

// FlexibleMetrics is how the flexible jobs fared, and the others beside them. A
// turnaround is the mean seconds from arrival to end.
type FlexibleMetrics struct {
	Jobs int `json:"jobs"`
	// Narrower and Wider count those that did not run as in the log.
	Narrower         int     `json:"narrower"`
	Wider            int     `json:"wider"`
	Turnaround       float64 `json:"turnaround"`
	CPUHours         float64 `json:"cpu_hours"`
	OthersTurnaround float64 `json:"others_turnaround"`
}

// flexibleMetrics is nil if no job is flexible.
func (r *Result) flexibleMetrics() *FlexibleMetrics {
	m, others := &FlexibleMetrics{}, 0
	for service := range r.Served() {
		flex, took := service.Job.Flex, inSeconds(service.Wait+service.Ran)
		switch {
		case flex == nil:
			others, m.OthersTurnaround = others+1, m.OthersTurnaround+took
			continue
		case service.CPUs < flex.CPUs:
			m.Narrower++
		case service.CPUs > flex.CPUs:
			m.Wider++
		}
		m.Jobs, m.Turnaround = m.Jobs+1, m.Turnaround+took
		m.CPUHours += float64(service.CPUs) * float64(service.Ran) / float64(pbs.Hour)
	}
	if m.Jobs == 0 {
		return nil
	}
	m.Turnaround, m.OthersTurnaround = m.Turnaround/float64(m.Jobs), m.OthersTurnaround/float64(max(others, 1))
	return m
}
