package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/sitescript"
	"github.com/peerbatch/peerbatch/pkg/state"
)

const (
	mostHooks = 8
	// hookTurnPatience and the longest time-out stay below what a host waits for the leader.
	hookTurnPatience = 8 * time.Second
	// hookMemory outlasts a command's retries.
	hookMemory = 2 * time.Minute
)

// hookInput is the JSON that the hook reads. Its maps are by PBS's names.
type hookInput struct {
	Event  string   `json:"event"`
	DryRun bool     `json:"dry_run"`
	ID     string   `json:"id,omitzero"`
	User   string   `json:"user"`
	Groups []string `json:"groups"`
	Host   string   `json:"host"`
	Role   string   `json:"role"`
	Queue  string   `json:"queue"`

	Attributes map[string]string `json:"attributes"`
	Resources  map[string]string `json:"resources"`
	// Amounts has the resources that are numbers, in seconds and bytes.
	Amounts   map[string]int64  `json:"amounts"`
	Requested map[string]string `json:"requested"`
	Variables map[string]string `json:"variables"`
}

func newHookInput(event string, caller pbs.Caller, job *pbs.JobStatus) *hookInput {
	in := &hookInput{
		Event: event, User: caller.User, Groups: caller.Groups, Host: caller.Host, Role: [...]string{"user", "operator", "manager"}[caller.Role], Queue: job.Queue,
		Attributes: map[string]string{}, Resources: map[string]string{}, Amounts: map[string]int64{}, Requested: map[string]string{}, Variables: map[string]string{},
	}
	for _, attribute := range jobattr.List(job) {
		switch {
		case attribute.Name == jobattr.ResourceList:
			in.Resources[attribute.Resource] = attribute.Text
			switch attribute.Kind {
			case pbs.KindDuration:
				in.Amounts[attribute.Resource] = pbs.Duration(attribute.N).Seconds()
			case pbs.KindLong, pbs.KindSize:
				in.Amounts[attribute.Resource] = attribute.N
			}
		case attribute.Name == jobattr.VariableList:
			in.Variables[attribute.Resource] = attribute.Text
		case attribute.Kind != pbs.KindTime || attribute.Name == jobattr.ExecutionTime:
			// The server's own times would make a repeated request look new.
			in.Attributes[attribute.FullName()] = attribute.Text
		}
	}
	if len(job.Spec.Indices) > 0 {
		in.Attributes[jobattr.ArrayIndices] = job.Spec.Indices.String()
	}
	for _, ask := range job.Spec.Asked {
		in.Requested[ask.Name] = ask.Value
	}
	return in
}

// hookOutput is the JSON that the hook may print.
type hookOutput struct {
	Reject     *string              `json:"reject"`
	Queue      string               `json:"queue"`
	Attributes map[string]hookValue `json:"attributes"`
	Resources  map[string]hookValue `json:"resources"`
}

// hookValue is a string, a number or a truth. Null is the empty value, which unsets.
type hookValue string

func (v *hookValue) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"', 'n':
		return json.Unmarshal(data, (*string)(v))
	case '{', '[':
		return errors.New("a value must be a string, a number, true, false or null")
	}
	*v = hookValue(data)
	return nil
}

// ruling leaves out what would change nothing, so that a hook can say the same
// of a running job as it said of the new one.
func (in *hookInput) ruling(printed []byte) (ruling state.Ruling, err error) {
	if len(bytes.TrimSpace(printed)) == 0 {
		return ruling, nil
	}
	var out hookOutput
	decoder := json.NewDecoder(bytes.NewReader(printed))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&out); err != nil {
		return ruling, err
	} else if len(bytes.TrimSpace(printed[decoder.InputOffset():])) > 0 {
		return ruling, errors.New("there is more after the first object")
	}
	if out.Reject != nil {
		return state.Ruling{Refusal: pbs.ErrHookRefused.Because("%s", sitescript.OneLine(*out.Reject))}, nil
	}
	if out.Queue != in.Queue {
		ruling.Queue = out.Queue
	}
	for _, name := range slices.Sorted(maps.Keys(out.Attributes)) {
		if value := string(out.Attributes[name]); value != in.Attributes[name] {
			ruling.Settings = append(ruling.Settings, pbs.Setting{Name: name, Value: pbs.Text(value)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(out.Resources)) {
		if value := string(out.Resources[name]); value != in.Requested[name] {
			ruling.Settings = append(ruling.Settings, pbs.Setting{Name: jobattr.ResourceList, Resource: name, Value: pbs.Text(value)})
		}
	}
	return ruling, nil
}

// hookCalls bounds the hooks that run at once, and remembers their rulings for
// requests that are repeated before they have a receipt, or never get one.
type hookCalls struct {
	turns chan struct{}
	mu    sync.Mutex
	calls map[hookKey]*hookCall
}

// hookKey has the input in it, so a ruling cannot be had for another job by
// repeating a request's id.
type hookKey struct {
	request string
	input   pbs.Digest
}

type hookCall struct {
	done   chan struct{}
	ruling state.Ruling
}

func newHookCalls() *hookCalls {
	return &hookCalls{turns: make(chan struct{}, mostHooks), calls: map[hookKey]*hookCall{}}
}

// join reports whether the call is new, and so is the caller's to make.
func (h *hookCalls) join(key hookKey) (call *hookCall, isNew bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if call = h.calls[key]; call != nil {
		return call, false
	}
	call = &hookCall{done: make(chan struct{})}
	if key.request != "" {
		h.calls[key] = call
		time.AfterFunc(hookMemory, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			delete(h.calls, key)
		})
	}
	return call, true
}

// consult runs the hook, if its turn comes before patience ends. The hook goes
// on if the request is lost meanwhile, since that will come again.
func (l *leader) consult(patience context.Context, server *pbs.Server, request string, in *hookInput) state.Ruling {
	input, _ := json.Marshal(in) // strings and numbers always encode
	call, isNew := l.hooks.join(hookKey{request, pbs.DigestOf(input)})
	if !isNew {
		<-call.done
		return call.ruling
	}
	defer close(call.done)
	select {
	case l.hooks.turns <- struct{}{}:
	case <-patience.Done():
		call.ruling.Refusal = pbs.ErrUnavailable.Because("the site's submission hook is busy with other requests: try again")
		return call.ruling
	}
	ran := sitescript.Call{Path: server.Hook, Stdin: input, Timeout: server.HookTimeout.Std()}.Run(l.running)
	go func() {
		<-ran.Gone
		<-l.hooks.turns
	}()
	var err error
	if ran.Problem == "" {
		if call.ruling, err = in.ruling(ran.Stdout); err == nil {
			return call.ruling
		}
		ran.Problem = "printed no valid answer (" + sitescript.OneLine(err.Error()) + ")"
	}
	// What a broken hook prints may be the site's secrets, and stays in the log.
	l.Log.Error("the submission hook failed", "user", in.User, "problem", sitescript.Explain(ran.Problem, ran.Stderr))
	call.ruling.Refusal = pbs.ErrSystem.Because("the site's submission hook %s: tell an administrator", ran.Problem)
	return call.ruling
}
