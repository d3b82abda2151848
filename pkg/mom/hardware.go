package mom

import (
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Hardware is what this machine has: the CPUs that the mom may run on, all the
// memory, and the GPUs that NVIDIA's driver shows.
func Hardware() (pbs.Resources, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return nil, err
	}
	gpus, err := filepath.Glob("/dev/nvidia[0-9]*")
	return pbs.Resources{}.
		With(pbs.ResArch, pbs.String("linux")).
		With(pbs.ResCPUs, pbs.Long(int64(runtime.NumCPU()))).
		With(pbs.ResMem, pbs.InKB(int64(info.Totalram)*int64(info.Unit))).
		With(pbs.ResGPUs, pbs.Long(int64(len(gpus)))), err
}
