// Package gauge measures how fast a machine is, and how much of it programs
// other than jobs take.
package gauge

import (
	"cmp"
	"fmt"
	"runtime"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	bursts        = 24
	stepsPerBurst = 100_000
)

// Processor times a few short bursts of work, and goes by the best. It counts
// the thread's CPU time, so a busy machine does not seem slow.
func Processor() pbs.Processor {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	best := time.Hour
	var table [2048]uint64
	for range bursts {
		before := threadTime()
		runtime.KeepAlive(burst(&table))
		best = min(best, threadTime()-before)
	}
	if best <= 0 {
		return pbs.Processor{}
	}
	return pbs.Processor{Model: model(), Score: twoFigures(int64(stepsPerBurst * time.Millisecond / best))}
}

// burst mixes integer and floating-point work with loads from the nearest cache.
//
//go:norace
func burst(table *[2048]uint64) float64 {
	bits, sum := uint64(1), 1.0
	for step := range stepsPerBurst {
		bits = bits*6364136223846793005 + 1442695040888963407
		table[step%len(table)] ^= bits
		sum = sum*0.999 + float64(int64(table[bits>>53]>>40))
	}
	return sum
}

func threadTime() time.Duration {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) != nil {
		return 0
	}
	return time.Duration(now.Nano())
}

func twoFigures(number int64) int64 {
	unit := int64(1)
	for number/unit >= 100 {
		unit *= 10
	}
	return (number + unit/2) / unit * unit
}

// model adds the numbers because virtual machines often hide the name.
func model() string {
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return runtime.GOARCH
	}
	cpus, err := system.CPUInfo()
	if err != nil || len(cpus) == 0 {
		return runtime.GOARCH
	}
	if cpus[0].Model == "" {
		return cmp.Or(cpus[0].ModelName, runtime.GOARCH)
	}
	return fmt.Sprintf("%s (%s/%s)", cpus[0].ModelName, cpus[0].CPUFamily, cpus[0].Model)
}
