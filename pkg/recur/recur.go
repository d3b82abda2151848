// Package recur turns the rule of a standing reservation into its starts.
package recur

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // a server's host need not have zone files

	"github.com/teambition/rrule-go"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	maxRuleBytes = 500
	maxInterval  = 1000
)

// Starts lists the times, from first on, that an iCalendar rule gives. They keep
// their hour on the zone's clocks when daylight saving begins or ends.
func Starts(rule, zone string, first pbs.Time) ([]pbs.Time, error) {
	location, err := time.LoadLocation(zone)
	if err != nil || zone == "" || zone == "Local" {
		return nil, pbs.ErrBadTime.Because("PBS_TZID=%s is no time zone: write a name such as Europe/Berlin or UTC", pbs.Excerpt(zone))
	}
	starts, err := expand(rule, first.Local().In(location))
	if err != nil {
		return nil, pbs.ErrBadTime.Because("rule %s: %v", pbs.Excerpt(rule), err)
	}
	return starts, nil
}

func expand(text string, first time.Time) (starts []pbs.Time, err error) {
	if text, err = vet(text); err != nil {
		return nil, err
	}
	options, err := rrule.StrToROptionInLocation(text, first.Location())
	if err != nil {
		return nil, fmt.Errorf("%.200w; write it as FREQ=WEEKLY;BYDAY=MO,WE;COUNT=10", err)
	}
	options.Dtstart = first
	rule, err := rrule.NewRRule(*options)
	if err != nil {
		return nil, err
	}
	next := rule.Iterator()
	for at, more := next(); more; at, more = next() {
		// An hour that the clocks skip falls on one of its neighbours.
		if start := pbs.TimeOf(at); len(starts) == 0 || start > starts[len(starts)-1] {
			starts = append(starts, start)
		}
		if len(starts) > pbs.MaxOccurrences {
			return nil, fmt.Errorf("it gives more than %d occurrences: lower COUNT, or bring UNTIL nearer", pbs.MaxOccurrences)
		}
	}
	if len(starts) == 0 {
		return nil, errors.New("it gives no occurrence from the start on")
	}
	return starts, nil
}

// vet keeps to the rules whose expansion is sure to end soon, and spells them
// as the library wants.
func vet(rule string) (string, error) {
	if len(rule) > maxRuleBytes {
		return "", fmt.Errorf("write at most %d bytes", maxRuleBytes)
	}
	known := []string{"FREQ", "COUNT", "UNTIL", "INTERVAL", "BYDAY", "BYHOUR", "BYMINUTE"}
	given := map[string]string{}
	var parts []string
	for part := range strings.SplitSeq(strings.Trim(strings.TrimPrefix(strings.ToUpper(rule), "RRULE:"), "; "), ";") {
		key, value, _ := strings.Cut(strings.TrimSpace(part), "=")
		if !slices.Contains(known, key) || value == "" || given[key] != "" {
			return "", fmt.Errorf("write KEY=VALUE;..., with each of %s at most once", strings.Join(known, ", "))
		}
		// A date alone includes that day.
		if key == "UNTIL" && len(value) == len("20060102") {
			value += "T235959"
		}
		given[key], parts = value, append(parts, key+"="+value)
	}
	within := func(key string, most int) bool {
		n, err := strconv.Atoi(given[key])
		return given[key] == "" || err == nil && n >= 1 && n <= most
	}
	switch {
	case !slices.Contains([]string{"HOURLY", "DAILY", "WEEKLY"}, given["FREQ"]):
		return "", errors.New("FREQ must be WEEKLY, DAILY or HOURLY")
	case (given["COUNT"] == "") == (given["UNTIL"] == ""):
		return "", errors.New("give either COUNT=N or UNTIL=YYYYMMDD[THHMMSS]")
	case !within("COUNT", pbs.MaxOccurrences):
		return "", fmt.Errorf("COUNT must be from 1 to %d", pbs.MaxOccurrences)
	case !within("INTERVAL", maxInterval):
		return "", fmt.Errorf("INTERVAL must be from 1 to %d", maxInterval)
	case strings.ContainsAny(given["BYDAY"], "0123456789"):
		return "", errors.New("BYDAY takes days without numbers, such as MO,WE")
	case given["FREQ"] == "HOURLY" && given["INTERVAL"] != "" && given["BYHOUR"] != "":
		return "", errors.New("with FREQ=HOURLY, give INTERVAL or BYHOUR, not both")
	}
	return strings.Join(parts, ";"), nil
}
