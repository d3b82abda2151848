package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestListingsOfBothSystemsAreRead(t *testing.T) {
	const output = `Job id            Name             User              Time Use S Queue
----------------  ---------------- ----------------  -------- - -----
0.local           job.sh           nobody                   0 H workq
12[].local        job.sh           nobody                   0 B workq
             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)
         13_[4-90]         p   job.sh   nobody PD       0:00      1 (Resources)
14
`
	listed := jobNumbers(output)
	if want := []jobNumber{0, 12, 13, 14}; !slices.Equal(listed, want) {
		t.Errorf("got %v, want %v", listed, want)
	}
	if got := missing([]jobNumber{0, 12, 12, 15}, listed); got != 2 {
		t.Errorf("a reused id and an absent job count as %d missing", got)
	}
}

func TestSamplesLeaveOutTheWarmUp(t *testing.T) {
	for _, c := range []struct {
		count int
		want  string
	}{{3, "2s, worst of 3 3s"}, {50, "25.5s, worst of 50 50s"}, {100, "50.5s, 99th percentile 1m39s"}} {
		next := c.count + (c.count+9)/10 + 1
		times, err := sample(c.count, func() (time.Duration, error) { next--; return time.Duration(next) * time.Second, nil })
		if err != nil {
			t.Fatal(err)
		}
		name, tail := times.tail()
		if got := fmt.Sprintf("%v, %s %v", times.median(), name, tail); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestRatioIsAboveOneWhereWeAreBetter(t *testing.T) {
	for want, columns := range map[string][][]figure{
		"2.00 ms 5.00 ms 2.50":  {{duration("", 2*time.Millisecond)}, {duration("", 5*time.Millisecond)}},
		"1200 60.0 20.0":        {{rate("", 1200, time.Second)}, {rate("", 1200, 20*time.Second)}},
		"128 MiB 64.0 MiB 0.50": {{size("", 128<<20)}, {size("", 64<<20)}},
		"0 of 9 8 of 9 -":       {{share("", 0, 9)}, {share("", 8, 9)}},
		"failed 1.00 -":         {nil, {rate("", 1, time.Second)}},
		"failed":                {nil},
	} {
		if got := strings.Join(strings.Fields(tableRow("", columns)), " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestEachJobMustRunExactlyOnce(t *testing.T) {
	for sent, want := range map[string]string{
		"1\n2\n":    "<nil>",
		"1\n":       "the queue is empty, but only 1 of 2 jobs ran",
		"1\n1\n":    "2 jobs were submitted, but 1 ran, 2 times in all",
		"1\n2\n2\n": "2 jobs were submitted, but 2 ran, 3 times in all",
	} {
		dir := t.TempDir()
		r, err := listenForReports(dir, account{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = r.close() })
		if err := os.WriteFile(filepath.Join(dir, "reports"), []byte(sent), 0); err != nil {
			t.Fatal(err)
		}
		lines := strings.Count(sent, "\n")
		if err = r.await(t.Context(), max(2, lines), func() (bool, error) { return r.count() == lines, nil }); err == nil {
			_, err = r.settle(2)
		}
		if got := fmt.Sprint(err); got != want {
			t.Errorf("after %q: got %q, want %q", sent, got, want)
		}
	}
}
