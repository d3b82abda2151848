package conf

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"time"
)

// Span is a time as it is written in a file, such as "30s".
type Span string

// Std is the value of a Span that has been checked.
func (s Span) Std() time.Duration {
	d, _ := time.ParseDuration(string(s))
	return d
}

// What a workstation does with its jobs when its owner returns.
const (
	HarvestSuspend = "suspend"
	HarvestRequeue = "requeue"
)

// Site is the part of pbsmom.toml that names the site's programs, and says
// when a workstation is idle.
type Site struct {
	Prologue      string `toml:"prologue"`
	Epilogue      string `toml:"epilogue"`
	ScriptTimeout Span   `toml:"prologue_timeout"`

	HealthCheck    string `toml:"health_check"`
	HealthInterval Span   `toml:"health_interval"`
	HealthTimeout  Span   `toml:"health_timeout"`

	CheckpointCommand  string `toml:"checkpoint_command"`
	RestartCommand     string `toml:"restart_command"`
	CheckpointDir      string `toml:"checkpoint_dir"`
	CheckpointInterval Span   `toml:"checkpoint_interval"`
	CheckpointTimeout  Span   `toml:"checkpoint_timeout"`

	Harvest        string    `toml:"harvest"`
	HarvestIdle    Span      `toml:"harvest_idle"`
	HarvestLoad    *float64  `toml:"harvest_load"`
	HarvestDevices *[]string `toml:"harvest_devices"`
}

const (
	siteExamples       = `, prologue = "/etc/peerbatch/prologue", health_interval = "5m", harvest = "suspend"`
	defaultHarvestLoad = 0.5
)

// Program is a setting that names one.
type Program struct{ Key, Path, purpose string }

// Programs lists those settings, whether they are set or not.
func (s Site) Programs() []Program {
	return []Program{
		{"prologue", s.Prologue, "Runs before each job."},
		{"epilogue", s.Epilogue, "Runs after each job."},
		{"health_check", s.HealthCheck, "While it fails, the node takes no new job."},
		{"checkpoint_command", s.CheckpointCommand, "Saves the state of a job, as its user."},
		{"restart_command", s.RestartCommand, "Starts a job from a checkpoint, as its user."},
	}
}

type spanSetting struct {
	key, purpose string
	value        *Span
	usual        Span
}

func (s *Site) spans() []spanSetting {
	return []spanSetting{
		{"prologue_timeout", "How long the prologue, and the epilogue, may take.", &s.ScriptTimeout, "30s"},
		{"health_interval", "The time between health checks.", &s.HealthInterval, "5m"},
		{"health_timeout", "How long a health check may take.", &s.HealthTimeout, "30s"},
		{"checkpoint_interval", "The time between periodic checkpoints of a job that names none.", &s.CheckpointInterval, "1h"},
		{"checkpoint_timeout", "How long a checkpoint may take.", &s.CheckpointTimeout, "10m"},
		{"harvest_idle", "How long a workstation must have been idle to take jobs.", &s.HarvestIdle, "15m"},
	}
}

// WithDefaults fills in what is not set.
func (s Site) WithDefaults() Site {
	for _, span := range s.spans() {
		*span.value = cmp.Or(*span.value, span.usual)
	}
	s.HarvestLoad = cmp.Or(s.HarvestLoad, new(defaultHarvestLoad))
	s.HarvestDevices = cmp.Or(s.HarvestDevices, &[]string{"/dev/input/event*", "/dev/tty[0-9]*", "/dev/pts/[0-9]*"})
	return s
}

func (s Site) check() error {
	s = s.WithDefaults()
	for _, named := range append(s.Programs(), Program{Key: "checkpoint_dir", Path: s.CheckpointDir}) {
		if named.Path != "" && !filepath.IsAbs(named.Path) {
			return fmt.Errorf("%s = %q: write a full path", named.Key, named.Path)
		}
	}
	for _, span := range s.spans() {
		if span.value.Std() < time.Millisecond {
			return fmt.Errorf(`%s = %q: write a time with its unit, such as "30s", "5m" or "2h"`, span.key, *span.value)
		}
	}
	for _, pattern := range *s.HarvestDevices {
		if _, err := filepath.Match(pattern, ""); err != nil || !filepath.IsAbs(pattern) {
			return fmt.Errorf(`harvest_devices has %q: write full paths or patterns, such as "/dev/input/event*"`, pattern)
		}
	}
	if s.Harvest != "" && s.Harvest != HarvestSuspend && s.Harvest != HarvestRequeue {
		return fmt.Errorf("harvest = %q: choose %q or %q", s.Harvest, HarvestSuspend, HarvestRequeue)
	}
	if load := *s.HarvestLoad; !(load >= 0) {
		return fmt.Errorf("harvest_load = %v: write a number of CPUs, such as 0.5, or 0 to ignore load", load)
	}
	return nil
}

func (s Site) text() (text string) {
	for _, p := range s.Programs() {
		text += setting(p.purpose, p.Key, p.Path, p.Path != "", `"/etc/peerbatch/`+p.Key+`"`)
	}
	text += setting("Where checkpoints go. The default is .pbs-checkpoints in the user's home.", "checkpoint_dir", s.CheckpointDir, s.CheckpointDir != "", `"/scratch/checkpoints"`) +
		setting("Take jobs only while idle, and suspend or requeue them when the owner returns.", "harvest", s.Harvest, s.Harvest != "", strconv.Quote(HarvestSuspend)) +
		setting("The CPUs that other programs may keep busy on an idle workstation. 0 ignores load.", "harvest_load", s.HarvestLoad, s.HarvestLoad != nil, fmt.Sprint(defaultHarvestLoad)) +
		setting("The devices whose input shows the owner at work.", "harvest_devices", s.HarvestDevices, s.HarvestDevices != nil, `["/dev/input/event*"]`)
	for _, span := range s.spans() {
		text += setting(span.purpose, span.key, *span.value, *span.value != "", strconv.Quote(string(span.usual)))
	}
	return text
}
