package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/conf"
)

// refit restarts the cluster with other settings for its node, and returns how that contains jobs.
func refit(ctx context.Context, t *trial, mem string, confinement conf.Confinement) (string, error) {
	p, ok := t.cluster.(*peerbatch)
	if !ok {
		return "", errors.New("this row is for peerbatch alone")
	}
	if err := p.close(); err != nil {
		return "", err
	}
	settings, err := conf.ReadMom(p.path("mom1"))
	if err != nil {
		return "", err
	}
	settings.Confinement, p.mem = confinement, mem
	if err := errors.Join(settings.Write(p.path("mom1")), os.RemoveAll(p.path("env")), p.start(ctx)); err != nil {
		return "", err
	}
	// A job that has run shows that the node's word is the new one.
	if _, err := t.submit(ctx, job{}); err != nil {
		return "", err
	}
	if _, err := t.finish(ctx, 1); err != nil {
		return "", err
	}
	listing, err := t.run(ctx, []string{p.program("pbsnodes"), "node1"})
	_, kind, _ := strings.Cut(listing, "containment = ")
	kind, _, _ = strings.Cut(kind, "\n")
	if wanted := confinement.Containment == conf.ContainTracking; err == nil && wanted != (kind == conf.ContainTracking) {
		err = fmt.Errorf("the node's containment is %q: run as root, in a cgroup that is delegated", kind)
	}
	return kind, err
}

// containmentCost alternates, so that a drift in the machine's speed meets both alike.
func containmentCost(ctx context.Context, t *trial) ([]figure, error) {
	const rounds = 3
	modes, kinds := [2]string{conf.ContainTracking, conf.ContainAuto}, [2]string{}
	var single, array [2][]figure
	for range rounds {
		for i, mode := range modes {
			var err error
			if kinds[i], err = refit(ctx, t, "", conf.Confinement{Containment: mode}); err != nil {
				return nil, err
			}
			jobs, err := jobRate("", job{})(ctx, t)
			if err != nil {
				return nil, err
			}
			tasks, err := taskRate(ctx, t)
			if err != nil {
				return nil, err
			}
			single[i], array[i] = append(single[i], jobs...), append(array[i], tasks...)
		}
	}
	compare := func(label string, rates [2][]figure) []figure {
		var medians [2]figure
		for i, figures := range rates {
			slices.SortFunc(figures, func(a, b figure) int { return cmp.Compare(a.cost, b.cost) })
			medians[i] = figures[rounds/2]
			medians[i].label = label + " a second, " + kinds[i]
		}
		return append(medians[:], figure{label: "  lost to containment", text: fmt.Sprintf("%.0f%%", 100-100*medians[0].cost/medians[1].cost)})
	}
	return slices.Concat(compare("Single jobs", single), compare("Array tasks", array)), nil
}

// Two of the working sets fit in the node's memory.
const (
	thrashJobs    = 4
	workingSet    = 64 << 20
	thrashMemory  = "160mb"
	thrashTouches = 1_000_000
	touchCommand  = "touch-pages"
)

// thrashing times jobs that each read random pages of a mapped file of their own.
func thrashing(ctx context.Context, t *trial) (figures []figure, err error) {
	// The user may not reach this program where it is.
	worker := filepath.Join(t.work, "worker")
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(worker, program, 0o755), os.Chmod(worker, 0o755)); err != nil {
		return nil, err
	}
	for _, mode := range []struct {
		name string
		on   bool
	}{{"off", false}, {"on", true}} {
		if _, err := refit(ctx, t, thrashMemory, conf.Confinement{ThrashControl: &mode.on}); err != nil {
			return nil, err
		}
		took, faults, err := thrashOnce(ctx, t, worker)
		if err != nil {
			return nil, err
		}
		figures = append(figures, duration("Four jobs, room for two: thrash control "+mode.name, took), figure{label: "  major faults", text: strconv.Itoa(faults)})
	}
	return figures, nil
}

func thrashOnce(ctx context.Context, t *trial, worker string) (took time.Duration, faults int, err error) {
	var files []string
	for number := range thrashJobs {
		file := filepath.Join(t.work, "data"+strconv.Itoa(number))
		if err := errors.Join(writeUncached(file), writePublic(file+".faults", ""), t.user.own(file+".faults")); err != nil {
			return 0, 0, err
		}
		files = append(files, file)
	}
	began := time.Now()
	for _, file := range files {
		commands := fmt.Sprintf("%s %s %s %d && . %s", worker, touchCommand, file, t.scaled(thrashTouches), filepath.Join(t.work, scriptName))
		if _, err := t.run(ctx, []string{t.cluster.submitCommand(job{})[0], "-o", file + ".faults", "-e", os.DevNull, "--", "/bin/sh", "-c", commands}); err != nil {
			return 0, 0, err
		}
	}
	ended, err := t.finish(ctx, thrashJobs)
	for _, file := range files {
		text, readErr := os.ReadFile(file + ".faults")
		count, countErr := strconv.Atoi(strings.TrimSpace(string(text)))
		faults, err = faults+count, cmp.Or(err, readErr, countErr)
	}
	return ended.Sub(began), faults, err
}

// writeUncached leaves the pages for the job to read, and so to be charged for.
func writeUncached(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.Reader, workingSet)
	return errors.Join(err, file.Chmod(0o644), file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
}

// touchPagesCommand is the job. It hashes random pages of a file, and prints its major faults.
func touchPagesCommand() *cobra.Command {
	return &cobra.Command{Use: touchCommand + " FILE COUNT", Hidden: true, Args: cobra.ExactArgs(2), RunE: func(_ *cobra.Command, args []string) error {
		count, countErr := strconv.Atoi(args[1])
		file, openErr := os.Open(args[0])
		if err := errors.Join(countErr, openErr); err != nil {
			return err
		}
		defer file.Close()
		data, err := unix.Mmap(int(file.Fd()), 0, workingSet, unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return err
		}
		// With read-ahead, each fault would evict far more, and the row take hours.
		if err := unix.Madvise(data, unix.MADV_RANDOM); err != nil {
			return err
		}
		const page = 4096
		hash := sha256.New()
		for range count {
			at := mathrand.IntN(workingSet/page) * page
			hash.Write(data[at : at+page])
		}
		var usage unix.Rusage
		err = unix.Getrusage(unix.RUSAGE_SELF, &usage)
		fmt.Println(usage.Majflt)
		return err
	}}
}
