package pbs

// Bounds on what one request may bring. docs/limits.md lists them for users.
const (
	MaxScriptBytes = 16 << 20
	// MaxEnvironmentBytes leaves room for arguments within the 2 MiB that
	// execve allows under the usual stack limit.
	MaxEnvironmentBytes = 1 << 20
	// MaxStringBytes is the kernel's limit on one variable or argument.
	MaxStringBytes   = 128<<10 - 1
	MaxArgumentBytes = 512 << 10
	MaxNameLength    = 1024
	MaxPathBytes     = 4095
	MaxSubjobs       = 1_000_000
	MaxArrayIndex    = 1<<31 - 1
	MaxChunks        = 1_000_000
	MaxDependencies  = 100_000
	// MaxRunAttempts is how often a job may fail to start before it is held.
	MaxRunAttempts = 21
)
