package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// basePath is all that commands and daemons get of an environment, since
// sbatch would send the whole of ours with each job.
const basePath = "PATH=/usr/bin:/bin"

// account is who a process runs as. The zero value is ourselves.
type account struct {
	name       string
	credential *syscall.Credential
}

func findAccount(name string) (account, error) {
	found, err := user.Lookup(name)
	if err != nil {
		return account{}, err
	}
	uid, uidErr := strconv.ParseUint(found.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(found.Gid, 10, 32)
	return account{name, &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, errors.Join(uidErr, gidErr)
}

func (a account) own(path string) error {
	if a.credential == nil {
		return nil
	}
	return os.Chown(path, int(a.credential.Uid), int(a.credential.Gid))
}

func (a account) command(ctx context.Context, dir string, environment, command []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append([]string{basePath}, environment...)
	// A group of its own keeps Ctrl-C away, so that we stop things in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: a.credential, Setpgid: true}
	return cmd
}

// run runs a command to its end, and returns its output.
func (a account) run(ctx context.Context, dir string, environment []string, command ...string) (string, error) {
	output, err := a.command(ctx, dir, environment, command).Output()
	if err == nil {
		return string(output), nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, strings.TrimSpace(string(exit.Stderr)))
	}
	return "", fmt.Errorf("%s: %w", strings.Join(command, " "), err)
}
