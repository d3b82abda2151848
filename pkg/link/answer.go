package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Retry is a failure after which the client should try again.
type Retry struct {
	// MaybeApplied is false if the request has certainly changed nothing.
	MaybeApplied bool
	Cause        error
}

func (r Retry) Error() string { return r.Cause.Error() }

// TurnAway is a Retry of a request that has changed nothing.
func TurnAway(format string, args ...any) error { return Retry{Cause: fmt.Errorf(format, args...)} }

// Respond answers a request with one value.
func Respond[Answer any](w http.ResponseWriter, status int, answer Answer) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // a client that has gone retries by request id
}

// Refuse answers a request with an error.
func Refuse(w http.ResponseWriter, err error) {
	refusal, status := pbs.AsError(err), http.StatusBadRequest
	switch retry, again := errors.AsType[Retry](err); {
	case again && retry.MaybeApplied:
		status = api.StatusOutcomeUnknown
	case again:
		status = api.StatusTurnedAway
	case refusal.Code == pbs.ErrSystem:
		status = http.StatusInternalServerError
	case refusal.Code == pbs.ErrUnauthorized:
		status = http.StatusForbidden
	case refusal.Code == pbs.ErrUnknownJob:
		status = http.StatusNotFound
	}
	Respond(w, status, refusal)
}
