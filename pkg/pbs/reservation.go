package pbs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ReservationKind is the letter that begins a reservation's id.
type ReservationKind byte

// The kinds of reservation.
const (
	Advance     ReservationKind = 'R'
	Standing    ReservationKind = 'S'
	Maintenance ReservationKind = 'M'
)

// Bounds on one reservation.
const (
	MaxOccurrences = 1000
	// MaxReservedChunks bounds the chunks of all occurrences together.
	MaxReservedChunks = 100_000
	MaxAccessEntries  = 1000
)

// ReservationID is an id without its server, such as R12. It is also the name
// of the reservation's queue.
type ReservationID string

// NewReservationID is the id with a number from the sequence of jobs.
func NewReservationID(kind ReservationKind, seq uint64) ReservationID {
	return ReservationID(string(rune(kind)) + strconv.FormatUint(seq, 10))
}

// ParseReservationID reads ID[.SERVER][@SERVER].
func ParseReservationID(text string) (id ReservationID, server string, err error) {
	rest, asked, _ := strings.Cut(strings.TrimSpace(text), "@")
	name, server, _ := strings.Cut(rest, ".")
	if !NamesReservation(name) {
		return "", "", fmt.Errorf("illegally formed reservation identifier: %s", Excerpt(text))
	}
	if server == "" {
		server = asked
	}
	return ReservationID(name), server, nil
}

// NamesReservation reports whether a name has the form of a ReservationID.
func NamesReservation(name string) bool {
	return len(name) > 1 && strings.IndexByte("RSM", name[0]) >= 0 && strings.Trim(name[1:], "0123456789") == ""
}

// Kind is the id's letter.
func (id ReservationID) Kind() ReservationKind { return ReservationKind(id[0]) }

// At is the id as users see it: R12.head.
func (id ReservationID) At(server string) string { return string(id) + "." + server }

// Compare orders ids by their numbers.
func (id ReservationID) Compare(other ReservationID) int {
	if len(id) != len(other) {
		return len(id) - len(other)
	}
	return strings.Compare(string(id[1:]), string(other[1:]))
}

// Reservation is resources set aside for one period or several, with a queue
// for the jobs that may use them.
type Reservation struct {
	ID ReservationID `json:"id"`
	// Spec has what a reservation shares with a job: its name, owner, mail and request.
	Spec *Spec `json:"spec"`
	// Home is the queue whose nodes it takes, and whose rules and limits bind its
	// jobs. It never changes, and an operator's reservation needs none.
	Home string `json:"home,omitzero"`
	// Allowed marks one that counts against its owner's allowance.
	Allowed bool `json:"allowed,omitzero"`

	// Each list that is set must admit a job. Without Users and Groups, only the owner submits.
	Users  AccessList `json:"users,omitzero"`
	Groups AccessList `json:"groups,omitzero"`
	Hosts  AccessList `json:"hosts,omitzero"`

	// Occurrences begins with the present or next one, and is never empty.
	// Passed counts those that went before.
	Occurrences []Occurrence `json:"occurrences"`
	Passed      int          `json:"passed,omitzero"`
	Rule        string       `json:"rule,omitzero"`
	Zone        string       `json:"zone,omitzero"`
	// Begun is true while the first of Occurrences lasts.
	Begun bool `json:"begun,omitzero"`
	// Over is a reservation that holds nothing any more, and waits for its jobs to end.
	Over bool `json:"over,omitzero"`

	// IdleLimit is delete_idle_time. IdleSince is set while that clock runs.
	IdleLimit Duration `json:"idle_limit,omitzero"`
	IdleSince Time     `json:"idle_since,omitzero"`

	Created  Time `json:"created"`
	Modified Time `json:"modified"`
}

// Occurrence is one period of a reservation, with its nodes.
type Occurrence struct {
	Period
	// Nodes has the node of each chunk. It is empty for a chunk that has lost its own.
	Nodes []string `json:"nodes"`
	// Whole has the nodes that no other job may use meanwhile, sorted.
	Whole []string `json:"whole,omitzero"`
	// Displaced is true if maintenance took the nodes that are missing.
	Displaced bool `json:"displaced,omitzero"`
}

// Overlaps reports whether two periods have a moment in common.
func (o Occurrence) Overlaps(period Period) bool { return o.From < period.To && period.From < o.To }

// Next is the present occurrence, or else the next.
func (r *Reservation) Next() Occurrence { return r.Occurrences[0] }

// Admits reports whether a user of that group may submit from that host.
func (r *Reservation) Admits(user, host string, groups ...string) bool {
	switch {
	case r.Hosts != nil && !r.Hosts.AdmitsHost(host):
		return false
	case user == r.Spec.Owner:
		return true
	}
	return (r.Users != nil || r.Groups != nil) &&
		(r.Users == nil || r.Users.Admits(host, user)) && (r.Groups == nil || r.Groups.Admits(host, groups...))
}

// Queue is the reservation's queue as listings show it.
func (r *Reservation) Queue() *Queue {
	queue := reservationQueue(string(r.ID))
	queue.Enabled, queue.Started = !r.Over, r.Begun
	queue.Users = ACL{Enabled: r.Users != nil || r.Groups == nil, Entries: r.Users}
	if queue.Users.Enabled && !slices.Contains(r.Users, r.Spec.Owner) {
		queue.Users.Entries = slices.Concat(AccessList{r.Spec.Owner}, r.Users)
	}
	queue.Groups, queue.Hosts = ACL{r.Groups != nil, r.Groups}, ACL{r.Hosts != nil, r.Hosts}
	return queue
}

// reservationQueue has no settings of its own: the rules are in the reservation.
func reservationQueue(name string) *Queue {
	return &Queue{Name: name, Type: ExecutionQueue, Enabled: true, Started: true, Reserved: true}
}

// ExecVnode is resv_nodes: the chunks of the next occurrence that have a node.
func (r *Reservation) ExecVnode() string {
	job := &Job{Spec: r.Spec, Run: &Run{}}
	for _, node := range r.Next().Nodes {
		job.Run.Slots = append(job.Run.Slots, Slot{Node: node, Released: node == ""})
	}
	return job.ExecVnode()
}

// ReservationState is reserve_state, by its number in PBS.
type ReservationState int

// The states. A request is decided at once, so none is ever unconfirmed or being altered.
const (
	ResvConfirmed    ReservationState = 2
	ResvRunning      ReservationState = 5
	ResvBeingDeleted ReservationState = 7
	ResvDegraded     ReservationState = 10
	ResvInConflict   ReservationState = 12
)

// Names gives the state as pbs_rstat's table and its full listing spell it.
func (s ReservationState) Names() (short, long string) {
	switch s {
	case ResvRunning:
		return "RN", "RESV_RUNNING"
	case ResvBeingDeleted:
		return "BD", "RESV_BEING_DELETED"
	case ResvDegraded:
		return "DG", "RESV_DEGRADED"
	case ResvInConflict:
		return "IC", "RESV_IN_CONFLICT"
	default:
		return "CO", "RESV_CONFIRMED"
	}
}

// ReservationStatus is a reservation as it is listed, with only its next occurrence.
type ReservationStatus struct {
	Reservation
	Server string `json:"server"`
	// Count is the number of occurrences, past ones included.
	Count int              `json:"count"`
	State ReservationState `json:"state"`
	// Comment says what a degraded reservation lacks.
	Comment string `json:"comment,omitzero"`
}

// Reserve makes, alters or deletes a reservation. What is left out of an
// alteration stays as it is.
type Reserve struct {
	// ID, as typed, names the reservation to alter or delete.
	ID     string `json:"id,omitzero"`
	Delete bool   `json:"delete,omitzero"`

	Start  Time     `json:"start,omitzero"`
	End    Time     `json:"end,omitzero"`
	Length Duration `json:"length,omitzero"`
	// Rule is an iCalendar RRULE in the time zone Zone. The server works out
	// Starts from them, since the state machine has no zone files.
	Rule   string `json:"rule,omitzero"`
	Zone   string `json:"zone,omitzero"`
	Starts []Time `json:"starts,omitzero"`

	// Queue is [HOME][@SERVER].
	Queue string `json:"queue,omitzero"`
	// Settings are a job's Job_Name, Mail_Users, User_List, group_list and Resource_List.
	Settings   []Setting  `json:"settings,omitzero"`
	MailPoints string     `json:"mail_points,omitzero"`
	Users      AccessList `json:"users,omitzero"`
	Groups     AccessList `json:"groups,omitzero"`
	Hosts      AccessList `json:"hosts,omitzero"`
	IdleLimit  Duration   `json:"idle_limit,omitzero"`

	// At most one of these takes the place of a request: whole nodes for
	// maintenance, what a running job has, or what a waiting job needs.
	Nodes      []string `json:"nodes,omitzero"`
	RunningJob *Ref     `json:"running_job,omitzero"`
	WaitingJob *Ref     `json:"waiting_job,omitzero"`
}

// Period works out the third of start, end and length from the other two.
func (r *Reserve) Period() (Period, error) {
	period := Period{From: r.Start, To: r.End}
	switch {
	case r.Length < 0 || r.Length > OpenEnded:
		return period, ErrBadTime.Because("a reservation lasts at most %s", OpenEnded)
	case r.Start != 0 && r.End == 0 && r.Length != 0:
		period.To = r.Start.Add(r.Length)
	case r.Start == 0 && r.End != 0 && r.Length != 0:
		period.From = r.End.Add(-r.Length)
	case r.Start == 0 || r.End == 0:
		return period, ErrBadTime.Because("give two of the start (-R), the end (-E) and the duration (-D)")
	}
	switch {
	case period.To <= period.From:
		return period, ErrBadTime.Because("the end must come after the start")
	case r.Length != 0 && period.Length() != r.Length:
		return period, ErrBadTime.Because("the start and the end are %s apart, but the duration is %s: give only two of them", period.Length(), r.Length)
	}
	return period, nil
}

// Verdict answers a Reserve.
type Verdict struct {
	// ID is the full id, such as R12.head.
	ID string `json:"id"`
	// Denial says why there is no room. Occurrence is then the start of the one
	// that does not fit, and Earliest a later start that would, if there is any.
	Denial     string `json:"denial,omitzero"`
	Occurrence Time   `json:"occurrence,omitzero"`
	Earliest   Time   `json:"earliest,omitzero"`
	// Notes says what a maintenance reservation overlaps.
	Notes []string `json:"notes,omitzero"`
}

// ReservationRules are the server's settings on reservations. The zero value
// has the defaults.
type ReservationRules struct {
	Disabled bool `json:"disabled,omitzero"`
	Users    ACL  `json:"users,omitzero"`
	Groups   ACL  `json:"groups,omitzero"`
	Hosts    ACL  `json:"hosts,omitzero"`
	// These bound each ordinary user: the number of reservations, how far ahead
	// they may end, what they add up to in time of the whole cluster, and the
	// percentage of it that they may take beyond the next day.
	UserCount   int      `json:"user_count,omitzero"`
	UserHorizon Duration `json:"user_horizon,omitzero"`
	UserTime    Duration `json:"user_time,omitzero"`
	UserShare   int      `json:"user_share,omitzero"`
	// RetryTime is how long a node may be down before its chunks move, and the
	// time between attempts to move them.
	RetryTime Duration `json:"retry_time,omitzero"`
}

// The defaults of ReservationRules.
const (
	DefaultResvUserCount   = 20
	DefaultResvUserHorizon = 180 * Day
	DefaultResvUserTime    = 12 * Hour
	DefaultResvUserShare   = 50
	DefaultResvRetryTime   = Minute
)
