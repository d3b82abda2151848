package jobscript

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestTheFormsOfADeadline(t *testing.T) {
	now := time.Date(2027, time.January, 4, 12, 0, 0, 500, time.UTC)
	in := func(seconds int64) string { return fmt.Sprint(now.Unix() + seconds) }
	for typed, want := range map[string]string{
		"+90": in(91), "+1:30:00": in(5401), "1800": in(6 * 3600), "1100": in(23 * 3600), "202701051200.30": in(24*3600 + 30),
		"+": "write +", "+-5": "write +", "soon": "write +", "2500": "write +", "+99999:00:00": "five years", "": "has no value",
	} {
		var got string
		if request, err := Qsub.Combine([]Option{{Letter: 'W', Value: "deadline=" + typed}}, now); err != nil {
			got = err.Error()
		} else {
			got = string(request.Find("deadline").Value)
		}
		if !strings.Contains(got, want) {
			t.Errorf("deadline=%s gives %q, want %q", typed, got, want)
		}
	}
}
