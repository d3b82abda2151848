package server

import (
	"sync/atomic"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// longestSleep lets an idle cluster purge its history, and bounds the harm of
// a clock that is set forward under a sleeping timer.
const longestSleep = time.Minute

// alarm is when the state machine next needs to be told the time.
type alarm struct {
	due     atomic.Int64
	changed chan struct{}
}

func newAlarm() alarm { return alarm{changed: make(chan struct{}, 1)} }

func (a *alarm) set(due pbs.Time) {
	if a.due.Swap(int64(due)) != int64(due) {
		signal(a.changed)
	}
}

// signal wakes whoever waits on a channel of capacity one, without blocking.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// keepTime commits an empty command whenever the passing of time matters.
func (l *leader) keepTime() {
	for {
		sleep := longestSleep
		if due := pbs.Time(l.alarm.due.Load()); due != 0 {
			sleep = min(sleep, time.Until(due.Local()))
		}
		select {
		case <-l.running.Done():
			return
		case <-l.alarm.changed:
			continue
		case <-time.After(sleep):
		}
		if !l.timeMatters(pbs.TimeOf(time.Now())) {
			continue
		}
		if l.order(&state.Command{}) != nil {
			l.breathe()
		}
	}
}

// timeMatters reports whether a job is due, or history has been kept a
// hundredth longer than it should.
func (l *leader) timeMatters(now pbs.Time) (matters bool) {
	l.store.Read(func(view store.View) {
		due, retention := view.NextDue(), view.Retention()
		matters = due != 0 && due <= now || now.Since(view.Counters().Horizon) > retention+retention/100
	})
	return matters
}
