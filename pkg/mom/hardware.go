package mom

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/mom/contain"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// offered is the hardware, but for what the settings say.
func offered(settings conf.Mom) (pbs.Resources, error) {
	resources, detectErr := detected(settings.GPUDevices)
	overrides, err := settings.Resources()
	for _, override := range overrides {
		resources = resources.With(override.Name, override.Value)
	}
	return resources, errors.Join(detectErr, err)
}

// detected is what this machine has: the CPUs that the mom may run on, all the
// memory, and the GPUs that are declared or that NVIDIA's driver shows.
func detected(gpuDevices []string) (pbs.Resources, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return nil, err
	}
	gpus, err := contain.FindGPUs("/", gpuDevices)
	return pbs.Resources{}.
		With(pbs.ResArch, pbs.String("linux")).
		With(pbs.ResCPUs, pbs.Long(int64(runtime.NumCPU()))).
		With(pbs.ResMem, pbs.InKB(int64(info.Totalram)*int64(info.Unit))).
		With(pbs.ResGPUs, pbs.Long(int64(len(gpus)))), err
}
