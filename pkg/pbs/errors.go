package pbs

import (
	"errors"
	"fmt"
)

// Code is a PBS error number. Commands exit with it modulo 256.
type Code int

// The error numbers that PBS clients know.
const (
	ErrUnknownJob         Code = 15001
	ErrUnknownAttribute   Code = 15002
	ErrReadOnly           Code = 15003
	ErrInvalidRequest     Code = 15004
	ErrUnauthorized       Code = 15007
	ErrHostDenied         Code = 15008
	ErrSystem             Code = 15010
	ErrUnknownSignal      Code = 15013
	ErrBadValue           Code = 15014
	ErrJobRunning         Code = 15015
	ErrBadState           Code = 15016
	ErrUnknownQueue       Code = 15018
	ErrQueueDisabled      Code = 15021
	ErrQueueDenied        Code = 15022
	ErrBadUser            Code = 15023
	ErrQueueExists        Code = 15025
	ErrBusy               Code = 15027
	ErrUnknownResource    Code = 15035
	ErrResourceLimit      Code = 15036
	ErrNoDefaultQueue     Code = 15037
	ErrNotRerunnable      Code = 15038
	ErrNoRoute            Code = 15039
	ErrUnavailable        Code = 15044
	ErrBadGroup           Code = 15045
	ErrQueueFull          Code = 15046
	ErrBadDependency      Code = 15054
	ErrUnknownNode        Code = 15062
	ErrNodeExists         Code = 15071
	ErrUnknownReservation Code = 15084
	ErrBadTime            Code = 15086
	ErrBadNodeSpec        Code = 15089
	ErrArraySize          Code = 15107
	ErrNotChunkResource   Code = 15108
	ErrMixedSelect        Code = 15109
	ErrNodesWithSelect    Code = 15110
	ErrPlaceNeedsSelect   Code = 15111
	ErrDuplicateResource  Code = 15116
	ErrHookRefused        Code = 15136
	ErrJobFinished        Code = 15139
	ErrNoHistory          Code = 15140
	ErrMixedLimits        Code = 15141
	ErrEntityLimit        Code = 15142
	ErrSubjobFinished     Code = 15159
	ErrScriptSize         Code = 15175
)

// Text is the message that PBS prints for the code. Tools match on it, so the
// spelling, trailing spaces included, is fixed.
func (c Code) Text() string {
	for _, known := range codeTexts {
		if known.code == c {
			return known.text
		}
	}
	return fmt.Sprintf("Error (%d)", int(c))
}

// A slice, unlike a map, costs nothing at the start of a command.
var codeTexts = []struct {
	code Code
	text string
}{
	{ErrUnknownJob, "Unknown Job Id"},
	{ErrUnknownAttribute, "Undefined attribute"},
	{ErrReadOnly, "Cannot set attribute, read only or insufficient permission"},
	{ErrInvalidRequest, "Invalid request"},
	{ErrUnauthorized, "Unauthorized Request "},
	{ErrHostDenied, "Access from host not allowed, or unknown host"},
	{ErrSystem, "System error"},
	{ErrUnknownSignal, "Unknown/illegal signal name"},
	{ErrBadValue, "Illegal attribute or resource value"},
	{ErrJobRunning, "Cannot modify attribute while job running "},
	{ErrBadState, "Request invalid for state of job"},
	{ErrUnknownQueue, "Unknown queue"},
	{ErrQueueDisabled, "Queue is not enabled"},
	{ErrQueueDenied, "Access to queue is denied"},
	{ErrBadUser, "Bad UID for job execution"},
	{ErrQueueExists, "Queue already exists"},
	{ErrBusy, "Cannot delete busy object"},
	{ErrUnknownResource, "Unknown resource"},
	{ErrResourceLimit, "Job violates queue and/or server resource limits"},
	{ErrNoDefaultQueue, "No default queue specified"},
	{ErrNotRerunnable, "job is not rerunnable"},
	{ErrNoRoute, "Job rejected by all possible destinations"},
	{ErrUnavailable, "Resource temporarily unavailable"},
	{ErrBadGroup, "Bad GID for job execution"},
	{ErrQueueFull, "Maximum number of jobs already in queue"},
	{ErrBadDependency, "Invalid Job Dependency"},
	{ErrUnknownNode, "Unknown node "},
	{ErrNodeExists, "Node name already exists"},
	{ErrUnknownReservation, "Unknown Reservation Id"},
	{ErrBadTime, "Bad time specification(s)"},
	{ErrBadNodeSpec, "node(s) specification error"},
	{ErrArraySize, "Array job exceeds server or queue size limit"},
	{ErrNotChunkResource, `Resource invalid in "select" specification:`},
	{ErrMixedSelect, `"-lresource=" cannot be used with "select" or "place", resource is:`},
	{ErrNodesWithSelect, "Cannot be used with select or place:"},
	{ErrPlaceNeedsSelect, `Cannot have "place" without "select"`},
	{ErrDuplicateResource, "duplicated resource within a section of a select specification, resource is:"},
	{ErrHookRefused, "refused by the site's submission hook"},
	{ErrJobFinished, "Job has finished"},
	{ErrNoHistory, "PBS is not configured to maintain job history"},
	{ErrMixedLimits, "Cannot mix old and new style queue/run limit enforcement types"},
	{ErrEntityLimit, "would exceed limit"},
	{ErrSubjobFinished, "Request invalid for finished array subjob"},
	{ErrScriptSize, "jobscript size exceeded the jobscript_max_size"},
}

// ExitStatus is what a command exits with after this error.
func (c Code) ExitStatus() int { return int(c) % 256 }

// Err is the error with PBS's text alone.
func (c Code) Err() *Error { return &Error{Code: c, Message: c.Text()} }

// Because is the error with PBS's text and a detail that names the value at
// fault and the fix.
func (c Code) Because(format string, args ...any) *Error {
	return &Error{Code: c, Message: c.Text(), Detail: fmt.Sprintf(format, args...)}
}

// Error is a refusal that reaches a user.
type Error struct {
	Code Code `json:"code"`
	// Message is what PBS would print.
	Message string `json:"message"`
	// Detail is what PBS leaves out: the value and the fix.
	Detail string `json:"detail,omitzero"`
	// Attribute names the setting at fault, such as "Resource_List.mem", so
	// that qsub can point to the line of the script that made it.
	Attribute string `json:"attribute,omitzero"`
	// Offer is the earliest deadline that could be kept, where one is refused.
	Offer Time `json:"offer,omitzero"`
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return e.Message
	}
	return e.Message + ": " + e.Detail
}

// On returns the error with a subject, such as a job id, after PBS's text.
func (e *Error) On(subject string) *Error {
	named := *e
	named.Message += " " + subject
	return &named
}

// For returns the error blaming the given attribute.
func (e *Error) For(attribute string) *Error {
	blamed := *e
	blamed.Attribute = attribute
	return &blamed
}

// AsError returns the refusal inside err, or err as a system error. It returns
// nil for nil.
func AsError(err error) *Error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	return ErrSystem.Because("%v", err)
}
