package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"time"
)

// stepPatience bounds a row, or the setting up of a scene, at a scale up to 1.
const stepPatience = 2 * time.Minute

// lab is what every measurement of a run shares.
type lab struct {
	dir   string
	user  account
	scale float64
}

// plainPath needs no quoting in a job script or slurm.conf.
var plainPath = regexp.MustCompile(`^[\w./-]+$`)

func newLab(o options) (*lab, error) {
	var user account
	var err error
	if os.Getuid() == 0 {
		user, err = findAccount(cmp.Or(o.user, "nobody"))
	} else if o.user != "" {
		err = errors.New("only root can act as another user")
	}
	if err != nil {
		return nil, fmt.Errorf("--user %s: %w", o.user, err)
	}
	parent, err := filepath.Abs(o.dir)
	if err != nil {
		return nil, err
	}
	if !plainPath.MatchString(parent) {
		return nil, fmt.Errorf("--dir %q: choose a path of letters, digits, dots, dashes and underscores", parent)
	}
	dir, err := publicDir(parent, "peerbatch-bench-")
	if err != nil {
		return nil, fmt.Errorf("--dir %s: %w", parent, err)
	}
	return &lab{dir: dir, user: user, scale: o.scale}, nil
}

func publicDir(parent, prefix string) (string, error) {
	dir, err := os.MkdirTemp(parent, prefix)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

func (l *lab) String() string {
	return fmt.Sprintf("%d CPUs, scale %v, files in %s, jobs run as %s", runtime.NumCPU(), l.scale, l.dir, cmp.Or(l.user.name, "you"))
}

// scaled is never below two, the smallest array.
func (l *lab) scaled(count int) int { return max(2, int(math.Round(float64(count)*l.scale))) }

func (l *lab) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := time.Duration(float64(stepPatience) * max(1, l.scale))
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("not done after %v", limit))
}

// compare prints the table. The systems take turns scene by scene, so that
// neither disturbs the other and both meet the machine in much the same state.
func (l *lab) compare(ctx context.Context, systems []system, scenes []scene) error {
	fmt.Print("\n", tableHead(systems))
	var failures []error
	for _, scene := range scenes {
		columns := map[string][][]figure{}
		players := systems
		if scene.servers != 0 {
			players = systems[:1]
		}
		for _, system := range players {
			figures, err := l.play(ctx, system, scene)
			if ctx.Err() != nil {
				return errors.Join(append(failures, context.Cause(ctx))...)
			}
			if err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", system.name, err))
			}
			for _, row := range scene.rows {
				columns[row.name] = append(columns[row.name], figures[row.name])
			}
		}
		for _, row := range scene.rows {
			fmt.Print(tableRow(row.name, columns[row.name]))
		}
	}
	return errors.Join(failures...)
}

// play measures a scene on one system, up to the first row that fails. It
// returns the figures by row name.
func (l *lab) play(ctx context.Context, system system, scene scene) (figures map[string][]figure, err error) {
	t, err := l.newTrial(system, scene)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.close()) }()
	setUp, cancel := l.bounded(ctx)
	defer cancel()
	if err := t.prepare(setUp, scene.depth); err != nil {
		return nil, fmt.Errorf("setting up row %s: %w", scene.rows[0].name, err)
	}
	figures = map[string][]figure{}
	for _, row := range scene.rows {
		step, cancel := l.bounded(ctx)
		measured, err := row.measure(step, t)
		cancel()
		if err != nil {
			return figures, fmt.Errorf("row %s: %w", row.name, err)
		}
		figures[row.name] = measured
	}
	return figures, nil
}
