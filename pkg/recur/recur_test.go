package recur_test

import (
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/recur"
)

func TestStarts(t *testing.T) {
	// Berlin's clocks go from 02:00 to 03:00 on Sunday 28 March 2027.
	for _, test := range []struct{ rule, zone, first, want string }{
		{"FREQ=DAILY;COUNT=3", "Europe/Berlin", "03-27T08:00", "03-27T08:00 03-28T07:00 03-29T07:00"},
		{"FREQ=DAILY;COUNT=2", "UTC", "03-27T08:00", "03-27T08:00 03-28T08:00"},
		{"FREQ=HOURLY;UNTIL=20270328T040000", "Europe/Berlin", "03-28T00:00", "03-28T00:00 03-28T01:00 03-28T02:00"},
		{"rrule:freq=weekly;byday=MO,WE;until=20270405;", "UTC", "03-27T08:00", "03-29T08:00 03-31T08:00 04-05T08:00"},
		{"FREQ=DAILY;INTERVAL=2;BYHOUR=9,17;COUNT=3", "UTC", "03-27T10:30", "03-27T17:30 03-29T09:30 03-29T17:30"},
		{"FREQ=DAILY;COUNT=2", "Mars/Olympus", "03-27T08:00", "no time zone"},
		{"FREQ=DAILY", "UTC", "03-27T08:00", "either COUNT"},
		{"FREQ=SECONDLY;COUNT=2", "UTC", "03-27T08:00", "FREQ must be"},
		{"FREQ=DAILY;COUNT=0", "UTC", "03-27T08:00", "from 1 to 1000"},
		{"FREQ=HOURLY;UNTIL=99990101", "UTC", "03-27T08:00", "more than 1000"},
		{"FREQ=DAILY;UNTIL=20200101", "UTC", "03-27T08:00", "no occurrence"},
		{"FREQ=DAILY;INTERVAL=7;BYDAY=MO;COUNT=1", "UTC", "03-27T08:00", "no occurrence"},
		{"FREQ=HOURLY;INTERVAL=2;BYHOUR=9;COUNT=1", "UTC", "03-27T08:00", "not both"},
		{"FREQ=WEEKLY;BYDAY=XX;COUNT=1", "UTC", "03-27T08:00", "write it as"},
		{"FREQ=DAILY;BYHOUR=25;COUNT=1", "UTC", "03-27T08:00", "byhour"},
	} {
		first, _ := time.Parse("2006-01-02T15:04", "2027-"+test.first)
		starts, err := recur.Starts(test.rule, test.zone, pbs.TimeOf(first))
		var got []string
		for _, start := range starts {
			got = append(got, start.Local().UTC().Format("01-02T15:04"))
		}
		if err == nil && strings.Join(got, " ") != test.want || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s in %s: got %v, %v; want %s", test.rule, test.zone, got, err, test.want)
		}
	}
}
