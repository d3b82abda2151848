package pbs

import (
	"fmt"
	"time"
)

// Time is milliseconds since the Unix epoch. Zero means "not yet".
type Time int64

// TimeOf converts a reading of the clock.
func TimeOf(t time.Time) Time { return Time(t.UnixMilli()) }

// Local is the time in this process's zone.
func (t Time) Local() time.Time { return time.UnixMilli(int64(t)) }

// Unix is the time in whole seconds.
func (t Time) Unix() int64 { return int64(t) / 1000 }

// Add is the time d later.
func (t Time) Add(d Duration) Time { return t + Time(d) }

// Since is the time passed from earlier to t. It is never negative, because
// clocks get set back.
func (t Time) Since(earlier Time) Duration { return Duration(max(t-earlier, 0)) }

// String is the form that qstat -f prints, in local time.
func (t Time) String() string { return t.Local().Format(time.ANSIC) }

// Duration is a length of time in milliseconds.
type Duration int64

// Common durations.
const (
	Second Duration = 1000
	Minute          = 60 * Second
	Hour            = 60 * Minute
	Day             = 24 * Hour
)

// DurationOf converts from the standard library's unit.
func DurationOf(d time.Duration) Duration { return Duration(d.Milliseconds()) }

// Std converts to the standard library's unit.
func (d Duration) Std() time.Duration { return time.Duration(d) * time.Millisecond }

// Seconds is the duration in whole seconds.
func (d Duration) Seconds() int64 { return int64(d / Second) }

// String is HH:MM:SS, with as many hours as it takes.
func (d Duration) String() string {
	return fmt.Sprintf("%02d:%02d:%02d", int64(d/Hour), int64(d/Minute%60), int64(d/Second%60))
}
