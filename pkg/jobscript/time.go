package jobscript

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// ParseTime reads [[[[CC]YY]MM]DD]hhmm[.SS] in now's zone. The parts that are
// left out are chosen to give the next such time.
func ParseTime(text string, now time.Time) (time.Time, error) {
	malformed := errors.New("write a real date and time as [[[[CC]YY]MM]DD]hhmm[.SS], such as 1830 or 202712311830")
	digits, seconds, dotted := strings.Cut(strings.TrimSpace(text), ".")
	if !dotted {
		seconds = "00"
	}
	if len(digits) < 4 || len(digits) > 12 || len(digits)%2 != 0 || len(seconds) != 2 || strings.Trim(digits+seconds, "0123456789") != "" {
		return time.Time{}, malformed
	}
	const layout = "200601021504.05"
	if len(digits) >= len("0601021504") {
		parsed, err := time.ParseInLocation(layout[12-len(digits):], digits+"."+seconds, now.Location())
		if err != nil {
			return time.Time{}, malformed
		}
		return parsed, nil
	}
	// The present minute still counts, and 29 February can be eight years off.
	earliest := now.Truncate(time.Minute)
	for later := range 9 {
		year, month, day := now.Date()
		switch len(digits) {
		case len("1504"):
			day += later
		case len("021504"):
			month, day = month+time.Month(later), 1
		default:
			year, month, day = year+later, time.January, 1
		}
		date := time.Date(year, month, day, 12, 0, 0, 0, now.Location()).Format("20060102")
		parsed, err := time.ParseInLocation(layout, fmt.Sprintf("%s%s.%s", date[:12-len(digits)], digits, seconds), now.Location())
		if err == nil && !parsed.Before(earliest) {
			return parsed, nil
		}
	}
	return time.Time{}, malformed
}
