package pbs

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
)

// Config is everything that qmgr sets, apart from nodes. Package confattr
// maps its fields to PBS's attribute names.
type Config struct {
	// Name is the cluster's name, which ends every job id.
	Name      string        `json:"name"`
	Server    Server        `json:"server"`
	Sched     Sched         `json:"sched"`
	Queues    []*Queue      `json:"queues,omitzero"`
	Resources []ResourceDef `json:"resources,omitzero"`
	// Peers is every other site that this one knows of, by name.
	Peers []*Peer `json:"peers,omitzero"`
}

// Queue returns the named queue, or nil. Reservations come and go without a
// change of settings, so any name that could be one's gives an open queue.
func (c *Config) Queue(name string) *Queue {
	if at := slices.IndexFunc(c.Queues, func(q *Queue) bool { return q.Name == name }); at >= 0 {
		return c.Queues[at]
	}
	if NamesReservation(name) {
		return reservationQueue(name)
	}
	return nil
}

// Defines reports whether Queues has one of that name.
func (c *Config) Defines(queue string) bool {
	return slices.ContainsFunc(c.Queues, func(q *Queue) bool { return q.Name == queue })
}

// Resource finds a built-in or site-defined resource by its exact name.
func (c *Config) Resource(name string) (ResourceDef, bool) {
	for _, defs := range [][]ResourceDef{BuiltinResources, c.Resources} {
		for _, def := range defs {
			if def.Name == name {
				return def, true
			}
		}
	}
	return ResourceDef{}, false
}

// Rules are the settings that the server and each queue have alike.
type Rules struct {
	Defaults     Resources `json:"defaults,omitzero"`
	Min          Resources `json:"min,omitzero"`
	Max          Resources `json:"max,omitzero"`
	Available    Resources `json:"available,omitzero"`
	DefaultChunk Resources `json:"default_chunk,omitzero"`
	Users        ACL       `json:"users,omitzero"`
	Groups       ACL       `json:"groups,omitzero"`
	Hosts        ACL       `json:"hosts,omitzero"`
	Limits       []Limit   `json:"limits,omitzero"`
	// MaxArraySize is 0 for no limit below MaxSubjobs.
	MaxArraySize int    `json:"max_array_size,omitzero"`
	Comment      string `json:"comment,omitzero"`
	// BackfillDepth is how many of a queue's jobs have a protected start; 0 leaves
	// it to the server, and there means 1.
	BackfillDepth int `json:"backfill_depth,omitzero"`
}

// Server holds the cluster-wide settings.
type Server struct {
	Rules
	Scheduling      bool       `json:"scheduling"`
	DefaultQueue    string     `json:"default_queue,omitzero"`
	Managers        AccessList `json:"managers,omitzero"`
	Operators       AccessList `json:"operators,omitzero"`
	Roots           AccessList `json:"roots,omitzero"`
	QueryOtherJobs  bool       `json:"query_other_jobs"`
	HistoryEnabled  bool       `json:"history_enabled"`
	HistoryDuration Duration   `json:"history_duration"`
	// QsubArguments is default_qsub_arguments.
	QsubArguments string `json:"qsub_arguments,omitzero"`
	// MaxScriptBytes is jobscript_max_size, or 0 for the built-in bound.
	MaxScriptBytes int64 `json:"max_script_bytes,omitzero"`
	// FirstJobNumber is next_job_number: no later job gets a lower one.
	FirstJobNumber uint64 `json:"first_job_number,omitzero"`
	Mail           Mail   `json:"mail,omitzero"`

	Reservations ReservationRules `json:"reservations,omitzero"`

	// Hook is submit_hook: the site's program that sees each new or changed job.
	Hook        string   `json:"hook,omitzero"`
	HookTimeout Duration `json:"hook_timeout"`
	// NodeFailRequeue, if set, is how long a node may be silent before its
	// jobs are given up, though they may still be running.
	NodeFailRequeue Duration `json:"node_fail_requeue,omitzero"`
	// CertificateLifetime applies to the certificates of nodes.
	CertificateLifetime Duration `json:"certificate_lifetime"`
	// PeerAddresses, if set, is where other sites reach the servers.
	PeerAddresses []string `json:"peer_addresses,omitzero"`
}

// Mail says how mail leaves: to SMTPServer (HOST:PORT) if set, else through
// the Mailer program.
type Mail struct {
	From       string `json:"from,omitzero"`
	Domain     string `json:"domain,omitzero"`
	Mailer     string `json:"mailer,omitzero"`
	SMTPServer string `json:"smtp_server,omitzero"`
}

// QueueType says whether a queue runs jobs or passes them on.
type QueueType string

// The queue types. A new queue has none, and takes no jobs until it gets one.
const (
	ExecutionQueue QueueType = "Execution"
	RoutingQueue   QueueType = "Route"
)

// DefaultKillDelay is the time between SIGTERM and SIGKILL.
const DefaultKillDelay = 10 * Second

// Queue holds one queue's settings.
type Queue struct {
	Name string    `json:"name"`
	Type QueueType `json:"type,omitzero"`
	Rules
	Enabled       bool `json:"enabled,omitzero"`
	Started       bool `json:"started,omitzero"`
	Priority      int  `json:"priority,omitzero"`
	FromRouteOnly bool `json:"from_route_only,omitzero"`
	// Reserved marks a reservation's queue, which only listings have among Queues.
	Reserved bool `json:"reserved,omitzero"`
	// KillDelay is nil for DefaultKillDelay.
	KillDelay *Duration `json:"kill_delay,omitzero"`
	// PeerExport lets approved peers pull the waiting jobs.
	PeerExport bool `json:"peer_export,omitzero"`

	Destinations []string `json:"destinations,omitzero"`
	RouteHeld    bool     `json:"route_held,omitzero"`
	RouteWaiting bool     `json:"route_waiting,omitzero"`
	// RouteLifetime is how long a job may wait to be routed; 0 is for ever.
	RouteLifetime Duration `json:"route_lifetime,omitzero"`
}

// Policy is a method of job selection.
type Policy string

// The policies. MLFQStrict is the textbook's feedback rule, and MLFQ adds what a
// cluster needs. The other two serve jobs as they came, and EASY backfills.
const (
	MLFQ       Policy = "mlfq"
	MLFQStrict Policy = "mlfq-strict"
	EASY       Policy = "easy"
	FCFS       Policy = "fcfs"
)

// HasLevels reports whether the policy uses feedback levels.
func (p Policy) HasLevels() bool { return p == MLFQ || p == MLFQStrict }

// QuantumClock says what uses up a quantum.
type QuantumClock string

// The clocks.
const (
	WallClock QuantumClock = "walltime"
	CPUClock  QuantumClock = "cpu"
)

// Sched holds the scheduler's settings.
type Sched struct {
	FairShare FairShare `json:"fair_share_rules,omitzero"`
	Deadlines Deadlines `json:"deadlines,omitzero"`
	Placement Placement `json:"placement,omitzero"`

	Policy Policy `json:"policy"`
	// Quanta has one entry for each level but the last, which has no quantum.
	Quanta []Duration   `json:"quanta"`
	Clock  QuantumClock `json:"clock"`
	// Ageing is the wait after which a job moves up a level; 0 turns it off.
	Ageing Duration `json:"ageing"`
	// TrialRun, if set, is how long a rerunnable job may run out of turn before it is requeued.
	TrialRun Duration `json:"trial_run,omitzero"`
	// NoSuspension keeps the levels from suspending jobs; express queues still may.
	NoSuspension bool `json:"no_suspension,omitzero"`
	// Fair is fair_share; see UsesFairShare.
	Fair *bool `json:"fair,omitzero"`
	// ExpressPriority is preempt_queue_prio, or 0 for DefaultExpressPriority.
	ExpressPriority int `json:"express_priority,omitzero"`
	// PreemptOrder has the ways to make room for an express job, S (suspend) and
	// R (requeue), in the order to try them. Empty is "S".
	PreemptOrder string `json:"preempt_order,omitzero"`
	// Rules score waiting jobs within a level, under MLFQ.
	Rules fuzzy.Rules `json:"rules,omitzero"`
}

// DefaultExpressPriority is the Priority from which a queue's jobs preempt others.
const DefaultExpressPriority = 150

// Express reports whether a queue's jobs preempt those of other queues.
func (s *Sched) Express(queue *Queue) bool {
	return queue.Priority >= cmp.Or(s.ExpressPriority, DefaultExpressPriority)
}

// UsesFairShare is true by default only for MLFQ: the other policies are
// defined by the order of arrival.
func (s *Sched) UsesFairShare() bool {
	if s.Fair != nil {
		return *s.Fair
	}
	return s.Policy == MLFQ
}

// LevelOf is the feedback level that a job is at.
func (s *Sched) LevelOf(job *Job) int {
	if job.Level != nil {
		return min(job.Level.Number, len(s.Quanta))
	}
	if s.Policy == MLFQStrict {
		return 0
	}
	return s.LevelFor(job.Spec.Request.Walltime())
}

// LevelFor is the level at which a job of that length would end if it entered at the top.
func (s *Sched) LevelFor(length Duration) int {
	for level, quantum := range s.Quanta {
		if length -= quantum; length <= 0 {
			return level
		}
	}
	return len(s.Quanta)
}

// AllQuanta is how long a job runs before it reaches the last level.
func (s *Sched) AllQuanta() (sum Duration) {
	for _, quantum := range s.Quanta {
		sum += quantum
	}
	return sum
}

// EnforcesShares is true where a site has asked for fair share, by name or with
// a tree. Shares then come before the levels; otherwise they only weigh in.
func (s *Sched) EnforcesShares() bool {
	return s.UsesFairShare() && (s.Fair != nil || len(s.FairShare.Tree) > 0)
}

// DefaultServer is the server's settings before any qmgr command.
func DefaultServer() Server {
	return Server{
		Rules:           Rules{DefaultChunk: Resources{{ResCPUs, Long(1)}}},
		Scheduling:      true,
		QueryOtherJobs:  true,
		HistoryEnabled:  true,
		HistoryDuration: 14 * Day,

		CertificateLifetime: 365 * Day,
		HookTimeout:         10 * Second,
	}
}

// DefaultSched is the scheduler's settings before any qmgr command.
func DefaultSched() Sched {
	return Sched{Policy: MLFQ, Quanta: []Duration{16 * Minute, 32 * Minute}, Clock: WallClock, Ageing: 36 * Hour}
}

// NewConfig is a new cluster, with the default queue workq.
func NewConfig(name string) *Config {
	workq := &Queue{Name: "workq", Type: ExecutionQueue, Enabled: true, Started: true}
	config := &Config{Name: name, Server: DefaultServer(), Sched: DefaultSched(), Queues: []*Queue{workq}}
	config.Server.DefaultQueue = workq.Name
	return config
}
