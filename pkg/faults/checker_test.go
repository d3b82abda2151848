package faults

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// rule names what must never happen.
type rule string

const (
	jobLost          rule = "job lost"
	idReused         rule = "id reused"
	jobDuplicated    rule = "one submission made two jobs"
	jobUnasked       rule = "job without an accepted submission"
	completedTwice   rule = "job completed twice"
	runsOverlap      rule = "two runs of a job overlap"
	startedTwice     rule = "non-rerunnable job started twice"
	runCutShort      rule = "run cut short without cause"
	wrongOutcome     rule = "record contradicts the job"
	outputLost       rule = "output not at home, once"
	dependencyBroken rule = "dependency broken"
	cpuBookedTwice   rule = "CPU booked twice"
	nodeNotFree      rule = "node not free at the end"
	serversDiffer    rule = "servers differ"
	daemonDied       rule = "daemon died by itself"
	tooLittle        rule = "too little happened"
)

type violation struct {
	rule   rule
	detail string
}

func (v violation) String() string { return string(v.rule) + ": " + v.detail }

// quota is the least that must have happened for a clean history to mean anything.
type quota struct {
	faults int
	kinds  []faultKind
	// These are compared with the totals.
	completed, subjobs, dependents, reruns, abroad int
}

type checker struct {
	*history
	submissions map[string]submission
	// idsByName has each id, other than a subjob's, that anyone saw with a name.
	idsByName  map[string][]string
	runsByID   map[string][]run
	violations []violation
}

func newChecker(h *history) *checker {
	c := &checker{history: h, submissions: map[string]submission{}, idsByName: map[string][]string{}, runsByID: map[string][]run{}}
	saw := func(name, id string) {
		if id = parentOf(id); !slices.Contains(c.idsByName[name], id) {
			c.idsByName[name] = append(c.idsByName[name], id)
		}
	}
	for _, s := range h.Submissions {
		if c.submissions[s.Name] = s; s.Answer == acknowledged {
			saw(s.Name, s.ID)
		}
	}
	for id, job := range h.Jobs {
		saw(job.Name, id)
	}
	for _, r := range h.Runs {
		saw(r.Name, r.ID)
		c.runsByID[r.ID] = append(c.runsByID[r.ID], r)
	}
	return c
}

// check returns every violation in a history, in a fixed order.
func check(h *history, least quota) []violation {
	c := newChecker(h)
	c.checkIdentities()
	for _, s := range h.Submissions {
		for _, id := range c.idsByName[s.Name] {
			c.checkJob(s, id)
		}
	}
	for _, node := range h.Nodes {
		c.checkNode(node)
	}
	c.checkServers()
	c.checkExits()
	c.checkQuota(least)
	slices.SortFunc(c.violations, func(a, b violation) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(c.violations)
}

func (c *checker) report(broken rule, format string, args ...any) {
	c.violations = append(c.violations, violation{broken, fmt.Sprintf(format, args...)})
}

var subjobIndex = regexp.MustCompile(`\[\d+]`)

func parentOf(id string) string { return subjobIndex.ReplaceAllString(id, "[]") }

// partsOf is the subjobs of an array, or else the job itself.
func partsOf(s submission, id string) (parts []string) {
	for index := 1; index <= s.Subjobs; index++ {
		parts = append(parts, strings.Replace(id, "[]", "["+strconv.Itoa(index)+"]", 1))
	}
	if parts == nil {
		return []string{id}
	}
	return parts
}

func clock(at time.Time) string { return at.UTC().Format("15:04:05.000") }

func (r record) lost() bool { return r.Status != nil && *r.Status == pbs.ExitLost }

// struck reports whether a fault of that kind was on the host at some time in the span.
func (c *checker) struck(host string, kind faultKind, during span) bool {
	return slices.ContainsFunc(c.Faults, func(f fault) bool {
		return f.Kind == kind && slices.Contains(f.Hosts, host) && f.meets(during)
	})
}

func (c *checker) checkIdentities() {
	namesByNumber := map[string][]string{}
	for name, ids := range c.idsByName {
		slices.Sort(ids)
		if len(ids) > 1 {
			c.report(jobDuplicated, "%s became %v", name, ids)
		}
		if s, submitted := c.submissions[name]; !submitted || s.Answer == refused {
			c.report(jobUnasked, "%s became %v, though qsub said %q", name, ids, s.Complaint)
		}
		for _, id := range ids {
			number := strings.Replace(id, "[]", "", 1)
			namesByNumber[number] = append(namesByNumber[number], name)
		}
	}
	for number, names := range namesByNumber {
		if slices.Sort(names); len(names) > 1 {
			c.report(idReused, "%s was given to %v", number, names)
		}
	}
}

// checkJob follows a job that is known to have existed to its end.
func (c *checker) checkJob(s submission, id string) {
	parts := partsOf(s, id)
	for _, part := range parts {
		c.checkRuns(s, part)
	}
	job, finished := c.finished(id)
	if !finished {
		return
	}
	predecessor := c.Jobs[s.On]
	mayRun := s.Depend == "" || satisfies(predecessor, s.Depend)
	if job.Status == nil && !slices.ContainsFunc(parts, func(part string) bool { return c.runsByID[part] != nil }) {
		if mayRun {
			c.report(jobLost, "%s was dropped without a run: %s", id, job.Comment)
		}
		return
	}
	if !mayRun {
		c.report(dependencyBroken, "%s ran, though %s:%s does not hold", id, s.Depend, s.On)
	}
	allSucceeded := true
	for _, part := range parts {
		if outcome, finished := c.finished(part); finished {
			c.checkOutcome(s, part, outcome)
			allSucceeded = allSucceeded && satisfies(outcome, afterOK)
		}
		if runs := c.runsByID[part]; s.Depend != "" && runs != nil {
			c.checkOrder(runs[0], s.On)
		}
	}
	if allSucceeded != satisfies(job, afterOK) {
		c.report(wrongOutcome, "the status of %s does not sum up its subjobs'", id)
	}
}

func (c *checker) finished(id string) (job record, ok bool) {
	job, listed := c.Jobs[id]
	if !listed {
		c.report(jobLost, "qstat does not know %s", id)
	} else if job.State != "F" {
		c.report(jobLost, "%s is stuck in state %s: %s", id, job.State, job.Comment)
	}
	return job, job.State == "F"
}

func satisfies(predecessor record, kind string) bool {
	return predecessor.Status != nil && (kind == afterAny || (kind == afterOK) == (*predecessor.Status == 0))
}

func (c *checker) checkOrder(first run, predecessor string) {
	for _, part := range partsOf(c.submissions[c.Jobs[predecessor].Name], predecessor) {
		for _, r := range c.runsByID[part] {
			if r.To.After(first.From) {
				c.report(dependencyBroken, "%s started at %s, and %s ran until %s", first.ID, clock(first.From), part, clock(r.To))
			}
		}
	}
}

// checkRuns allows a run to be cut short or repeated for one reason: its node
// was rebooted, and so lost the process or its undelivered result.
func (c *checker) checkRuns(s submission, id string) {
	runs := c.runsByID[id]
	if s.NotRerunnable && len(runs) > 1 {
		c.report(startedTwice, "%s started at %s and at %s", id, clock(runs[0].From), clock(runs[1].From))
	}
	for i, r := range runs {
		until, repeated := c.Jobs[id].To, i+1 < len(runs)
		if repeated {
			if until = runs[i+1].From; r.To.After(until) {
				c.report(runsOverlap, "%s started on %s at %s, and ran on %s until %s", id, runs[i+1].Node, clock(until), r.Node, clock(r.To))
			}
		}
		switch {
		case c.struck(r.Node, rebootNode, span{r.To, until}):
		case !r.Completed:
			c.report(runCutShort, "%s was last alive on %s at %s", id, r.Node, clock(r.To))
		case repeated:
			c.report(completedTwice, "%s ended on %s at %s, and started again at %s", id, r.Node, clock(r.To), clock(until))
		}
	}
}

// checkOutcome compares a finished job's record with what the job itself logged.
func (c *checker) checkOutcome(s submission, id string, job record) {
	runs := c.runsByID[id]
	switch {
	case job.RunCount < len(runs):
		c.report(wrongOutcome, "%s has run_count %d, and started %d times", id, job.RunCount, len(runs))
	case job.Status == nil:
		c.report(jobLost, "%s finished without a status: %s", id, job.Comment)
	case job.lost():
		exposed := job.span
		if job.RunCount > len(runs) {
			// The server may have sent it to a node whose death it had yet to notice.
			exposed.From = exposed.From.Add(-api.SilenceLimit)
		}
		if !c.struck(job.Node, killSupervisor, exposed) && (!s.NotRerunnable || !c.struck(job.Node, rebootNode, exposed)) {
			c.report(jobLost, "%s lost its status on %s without cause: %s", id, job.Node, job.Comment)
		}
	case *job.Status != s.Status:
		c.report(wrongOutcome, "%s has status %d, not %d: %s", id, *job.Status, s.Status, job.Comment)
	case runs == nil || !runs[len(runs)-1].Completed || runs[len(runs)-1].Node != job.Node:
		c.report(wrongOutcome, "%s has its status, but did not run to its end on %s", id, job.Node)
	case c.Outputs != nil && c.Outputs[id] != 1:
		c.report(outputLost, "that of %s is there %d times: %s", id, c.Outputs[id], job.Comment)
	}
}

// shortestExcess is so long that every run in it has logged twice. A shorter one
// may be a suspension that fell between two lines of the log.
const shortestExcess = 2 * longestBeat

func (c *checker) checkNode(node nodeState) {
	if node.Booked != 0 || node.State != "free" {
		c.report(nodeNotFree, "%s is %s, with %d CPUs booked", node.Name, node.State, node.Booked)
	}
	type step struct {
		at   time.Time
		cpus int
	}
	var steps []step
	for _, r := range c.Runs {
		for _, busy := range r.Busy {
			// Spans that share shortestExcess still meet when each is that much shorter.
			if end := busy.To.Add(-shortestExcess); r.Node == node.Name && end.After(busy.From) {
				cpus := c.submissions[r.Name].CPUs
				steps = append(steps, step{busy.From, cpus}, step{end, -cpus})
			}
		}
	}
	slices.SortFunc(steps, func(a, b step) int { return cmp.Or(a.at.Compare(b.at), a.cpus-b.cpus) })
	used := 0
	for _, s := range steps {
		if used += s.cpus; s.cpus > 0 && used > node.CPUs {
			c.report(cpuBookedTwice, "%s has %d CPUs, and ran jobs of %d at %s", node.Name, node.CPUs, used, clock(s.at))
		}
	}
}

func (c *checker) checkServers() {
	for _, server := range c.Servers {
		first := c.Servers[slices.IndexFunc(c.Servers, func(s serverState) bool { return s.Cluster == server.Cluster })]
		for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(first.Records)), maps.Keys(server.Records)) {
			if first.Records[key] != server.Records[key] {
				c.report(serversDiffer, "%s and %s, in %s", first.Name, server.Name, key)
			}
		}
		for id, ends := range server.Ends {
			if ends > 1 {
				c.report(completedTwice, "the accounting log of %s has %d ends of %s", server.Name, ends, id)
			}
		}
	}
}

// checkExits allows only a server with a full disk to give up.
func (c *checker) checkExits() {
	const timeToExit = 2 * time.Second
	for _, e := range c.Exits {
		lately := span{e.At.Add(-timeToExit), e.At}
		if e.Crash {
			c.report(daemonDied, "%s on %s logged a panic or a data race", e.Program, e.Host)
		} else if e.Program != "pbsserver" || !c.struck(e.Host, fillDisk, lately) && !c.struck(e.Host, fillAllDisks, lately) {
			c.report(daemonDied, "%s on %s at %s", e.Program, e.Host, clock(e.At))
		}
	}
}

func (c *checker) checkQuota(least quota) {
	need := func(what string, have, want int) {
		if have < want {
			c.report(tooLittle, "%d %s, and %d are needed", have, what, want)
		}
	}
	sum := c.totals()
	need("faults", len(c.Faults), least.faults)
	for _, kind := range least.kinds {
		need("faults of the kind "+strconv.Quote(string(kind)), sum.faults[kind], 1)
	}
	need("completed jobs", sum.completed, least.completed)
	need("completed subjobs", sum.subjobs, least.subjobs)
	need("completed dependents", sum.dependents, least.dependents)
	need("jobs completed at peers", sum.abroad, least.abroad)
	need("runs after a requeue", sum.reruns, least.reruns)
	need("servers' states", len(slices.DeleteFunc(slices.Clone(c.Servers), func(s serverState) bool { return len(s.Records) == 0 })), serverCount)
	need("nodes' states", len(c.Nodes), nodeCount)
}
