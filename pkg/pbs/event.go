package pbs

// EventKind is a record type of the accounting log.
type EventKind string

// The events in a job's life that accounting and mail report.
const (
	EventQueued    EventKind = "Q"
	EventStarted   EventKind = "S"
	EventEnded     EventKind = "E"
	EventRequeued  EventKind = "R"
	EventDeleted   EventKind = "D"
	EventAborted   EventKind = "A"
	EventAltered   EventKind = "a"
	EventSuspended EventKind = "z"
	EventResumed   EventKind = "r"
)

// The events in a reservation's life. It is confirmed again when it is altered or moves.
const (
	EventResvRequested EventKind = "U"
	EventResvConfirmed EventKind = "Y"
	EventResvBegun     EventKind = "B"
	EventResvFinished  EventKind = "F"
	EventResvRemoved   EventKind = "K"
	EventResvDeleted   EventKind = "k"
)

// Event is something that happened to a job. The state machine gives the same
// events each time that it applies the same log.
type Event struct {
	Kind EventKind
	Time Time
	// Job is the record just after the event. For EventRequeued it is the
	// record as if the run had been the last, with Run and End.
	Job *Job
	// Reservation is set, in place of Job, for an event in a reservation's life.
	Reservation *Reservation
	// By is the user@host behind EventDeleted.
	By string
	// Reason explains EventAborted, and an EventAltered that puts a deadline at risk.
	Reason string
	// Settings are what EventAltered changed.
	Settings []Setting
	// NoMail is true where qdel asked for fewer mails.
	NoMail bool
}
