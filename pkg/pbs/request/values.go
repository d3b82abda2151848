package request

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// parseValue reads one resource's value, and refuses those with which no job
// could work.
func (r *resolver) parseValue(def pbs.ResourceDef, text string) (pbs.Value, error) {
	text = strings.TrimSpace(text)
	value, err := pbs.ParseValue(def.Kind, text)
	if err == nil {
		err = checkValue(def, value, text)
	}
	if err != nil {
		return value, fmt.Errorf("%s=%s: %w", def.Name, pbs.Excerpt(text), err)
	}
	if def.Name == pbs.ResHost || def.Name == pbs.ResVnode {
		value.Text, _ = r.nodeName(text)
	}
	return value, nil
}

func checkValue(def pbs.ResourceDef, value pbs.Value, typed string) error {
	among := func(names ...string) bool { return slices.Contains(names, def.Name) }
	switch {
	case typed == "":
		return errors.New("the value is missing")
	case def.PerChunk() && strings.ContainsAny(typed, `"'`):
		return errors.New("write the value without quotes inside it")
	case def.Name == pbs.ResNice && (value.N < -20 || value.N > 19):
		return errors.New("write a number from -20 to 19")
	case def.Name != pbs.ResNice && value.N < 0:
		return errors.New("the amount cannot be negative")
	case value.N == 0 && among(pbs.ResWalltime, pbs.ResCPUTime, pbs.ResProcCPU, resMaxWalltime):
		return errors.New("that leaves the job no time; write at least one second, or leave it out")
	case (value.N == 0 || value.N > maxProcesses) && among(resProcs, resPerNode, resDepth, resPPN):
		return fmt.Errorf("write a number from 1 to %d", maxProcesses)
	}
	return CheckUnit(def.Name, typed)
}

// CheckUnit refuses memory that was typed without its unit: no program fits in
// less than a megabyte.
func CheckUnit(resource, typed string) error {
	typed = strings.TrimSpace(typed)
	if !slices.Contains([]string{pbs.ResMem, pbs.ResVMem, pbs.ResProcMem, pbs.ResProcVMem}, resource) || strings.Trim(typed, "0123456789.") != "" {
		return nil
	}
	if size, err := pbs.ParseValue(pbs.KindSize, typed); err == nil && size.N > 0 && size.N < 1<<20 {
		return fmt.Errorf("without a unit that is %s bytes; write %[1]smb or %[1]sgb", typed)
	}
	return nil
}

// CheckDefault holds a value that the site gives to jobs to the rules for one
// that a job asks for itself.
func CheckDefault(config *pbs.Config, def pbs.ResourceDef, value pbs.Value) error {
	if def.Name == pbs.ResPlace {
		r := &resolver{Context: Context{Config: config}, wide: pbs.Resources{{Name: def.Name, Value: value}}}
		return r.makePlace()
	}
	return checkValue(def, value, value.Text)
}
