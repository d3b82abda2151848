package contain

import (
	"log/slog"
	"math"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
)

// raiseUlimits sets in this process, for jobs to inherit at no cost, the limits
// that are no lower than its own. It returns the others, or nil.
func raiseUlimits(wanted []conf.Ulimit) *launch.Ulimits {
	if !slices.ContainsFunc(wanted, func(u conf.Ulimit) bool { return u.Resource == unix.RLIMIT_MEMLOCK }) {
		// InfiniBand locks the memory that it sends from.
		if own := raise(unix.RLIMIT_MEMLOCK, math.MaxUint64); own != math.MaxUint64 {
			slog.Info("this daemon may not lift the limit on locked memory", "bytes", own)
		}
	}
	var lower launch.Ulimits
	for _, limit := range wanted {
		var own syscall.Rlimit
		if syscall.Getrlimit(limit.Resource, &own) == nil && limit.Value < own.Max {
			lower = append(lower, launch.Ulimit{Resource: limit.Resource, Value: limit.Value})
		} else if got := raise(limit.Resource, limit.Value); got != limit.Value {
			slog.Warn("this daemon may not raise a limit as far as ulimits says", "limit", limit.Name, "wanted", limit.Value, "got", got)
		}
	}
	if lower == nil {
		return nil
	}
	return &lower
}

// raise goes as far towards the value as it may, and returns where it got.
func raise(resource int, value uint64) uint64 {
	if syscall.Setrlimit(resource, &syscall.Rlimit{Cur: value, Max: value}) == nil {
		return value
	}
	var own syscall.Rlimit
	if syscall.Getrlimit(resource, &own) == nil && syscall.Setrlimit(resource, &syscall.Rlimit{Cur: own.Max, Max: own.Max}) == nil {
		return own.Max
	}
	return own.Cur
}
