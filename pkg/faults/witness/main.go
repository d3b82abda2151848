// Witness is the job of the fault tests. It keeps its own record of when and
// where it ran, so that the checker need not take the cluster's word for it.
//
//	witness LOG DURATION STATUS
//
// A line of the log has the time in nanoseconds, the time of the start, the
// node, the job's id, its name, and "runs" or "ends". Its output is its id.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// beat is the time between lines. They stop while the job is suspended.
const beat = 40 * time.Millisecond

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: witness LOG DURATION STATUS")
	}
	file, fileErr := os.OpenFile(os.Args[1], os.O_WRONLY|os.O_APPEND, 0)
	duration, durationErr := time.ParseDuration(os.Args[2])
	status, statusErr := strconv.Atoi(os.Args[3])
	if err := errors.Join(fileErr, durationErr, statusErr); err != nil {
		log.Fatal(err)
	}
	// The folder of the pbsmom that really started the job has its node's name.
	node := filepath.Base(filepath.Dir(os.Getenv("PBS_CONF_FILE")))
	start := time.Now().UnixNano()
	say := func(what string) {
		if _, err := fmt.Fprintln(file, time.Now().UnixNano(), start, node, os.Getenv("PBS_JOBID"), os.Getenv("PBS_JOBNAME"), what); err != nil {
			log.Fatal(err)
		}
	}
	for range duration / beat {
		say("runs")
		time.Sleep(beat)
	}
	fmt.Println(os.Getenv("PBS_JOBID"))
	say("ends")
	os.Exit(status)
}
