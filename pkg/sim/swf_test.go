package sim_test

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/peerbatch/peerbatch/pkg/sim"
)

const (
	swfLog = `; Acknowledge: The computing centre
; UnixStartTime: 1000000000
; MaxNodes: 2
; MaxProcs: 8 (6 2)
   7  50   3  100  4  99.5 -1  2  600 -1 1  3  1  9 -1 -1 -1 -1
   8   0  -1  0.4  4    -1 -1 -1   60 -1 0 -1 -1 -1 -1 -1 -1 -1
   9  50   0  700  1    -1 99999999999  1  600 -1 5  4  1 -1 -1 -1 -1 -1
  10  60   0    0  1    -1 -1  1  600 -1 5  4  1 -1 -1 -1 -1 -1
  11  60   0   -1  1    -1 -1  1  600 -1 5  4  1 -1 -1 -1 -1 -1
  12  60   0    5 -1    -1 -1  0  600 -1 5  4  1 -1 -1 -1 -1 -1
  13  60   0    5  1    -1 -1  1   -1 -1 5  4  1 -1 -1 -1 -1 -1
  14  -1   0    5  1    -1 -1  1   10 -1 5  4  1 -1 -1 -1 -1 -1
`
	swfJobs = `8 program user group at 0 ran 1 waited -1 select=4:ncpus=1 walltime=00:01:00
7 program9 user3 group1 at 50 ran 100 waited 3 select=2:ncpus=1 walltime=00:10:00
9 program user4 group1 at 50 ran 700 waited 0 select=1:ncpus=1 walltime=00:10:00`
	swfLine = "1 0 0 5 1 -1 -1 1 10 -1 1 1 1 -1 -1 -1 -1 -1\n"
)

func gzipped(t *testing.T, text string) string {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write([]byte(text))
	must(t, err)
	must(t, packer.Close())
	return packed.String()
}

func TestSWFReadsAlikeHoweverItWasSaved(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(swfLog)
	must(t, err)
	for name, text := range map[string]string{
		"plain":            swfLog,
		"gzipped":          gzipped(t, swfLog),
		"gzipped in parts": gzipped(t, swfLog[:150]) + gzipped(t, swfLog[150:]),
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(swfLog, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(swfLog, "\n", "\r"),
		"UTF-16":           wide,
		"blank lines":      strings.ReplaceAll(swfLog, "\n", "\n \t\n"),
		"tabs, no last LF": strings.TrimSpace(strings.ReplaceAll(swfLog, "  ", "\t")),
	} {
		t.Run(name, func(t *testing.T) {
			w, err := sim.ReadSWF(write(t, "log", text))
			must(t, err)
			equal(t, "jobs", jobsOf(w), swfJobs)
			equal(t, "dropped", w.Dropped.String(), "no run time (2), no number of processors (1), no requested time (1), no submit time (1)")
			equal(t, "nodes", len(w.Machine.Nodes), 8)
			equal(t, "origin", w.Origin.Unix(), 1000000000)
			equal(t, "credit", w.Credit, "The computing centre")
		})
	}
}

func TestBadSWFNamesTheLineAndTheFix(t *testing.T) {
	packed := gzipped(t, swfLog)
	for text, want := range map[string]string{
		"":                       "log has no jobs",
		"; MaxProcs: 4\n":        "log has no jobs",
		"; MaxProcs: many\n":     `log:1: MaxProcs is "many": write a whole number`,
		"\n\n1 2 3\n":            "log:3: the line has 3 fields, and a job has 18",
		swfLine + "9 " + swfLine: "log:2: the line has 19 fields",
		strings.Replace(swfLine, " 5 ", " 5s ", 1):                  `log:1: field 4 is "5s"`,
		strings.Replace(swfLine, " 5 ", " NaN ", 1):                 `field 4 is "NaN"`,
		strings.Replace(swfLine, " 5 ", " 1e18 ", 1):                `field 4 is "1e18"`,
		strings.ReplaceAll(swfLine, " ", ","):                       "with blanks between",
		packed[:len(packed)-30]:                                     "cut short or damaged",
		packed[:5]:                                                  "cut short or damaged",
		packed[:len(packed)-8] + "\x00\x00\x00\x00\x00\x00\x00\x00": "cut short or damaged",
	} {
		_, err := sim.ReadSWF(write(t, "log", text))
		refused(t, err, want)
	}
}

func FuzzSWF(f *testing.F) {
	f.Add(swfLog)
	f.Fuzz(func(t *testing.T, text string) {
		if w, err := sim.ReadSWF(write(t, "log", text)); err == nil {
			checkWorkload(t, w)
		}
	})
}

// checkWorkload holds a reader to what a replay relies on.
func checkWorkload(t *testing.T, w *sim.Workload) {
	for i, job := range w.Jobs {
		if job.Arrival <= 0 || job.Length <= 0 || i > 0 && job.Arrival < w.Jobs[i-1].Arrival {
			t.Fatalf("job %d is %+v", i, job)
		}
	}
}
