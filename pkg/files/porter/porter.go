// Package porter is a daemon's part in an errand: it starts the helper as the
// user, and touches no file of theirs.
package porter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/files"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// mostHelpers is for each user, so that a wide array cannot swamp a login node.
const mostHelpers = 64

var errBusy = fmt.Errorf("the user has %d transfers going there, which is the limit", mostHelpers)

// Porter starts the helpers of one daemon.
type Porter struct {
	// Conf is the pbs.conf in the daemon's folder.
	Conf     string
	Accounts *trust.Accounts

	mu    sync.Mutex
	going map[uint32]int
}

// Start returns once the helper runs. The helper outlives the daemon.
func (p *Porter) Start(errand *api.Errand) *api.ErrandOutcome {
	outcome := &api.ErrandOutcome{Meeting: errand.Meeting}
	account, err := p.Accounts.ByName(errand.User)
	if err == nil {
		err = p.start(errand, account)
		outcome.Passing = errors.Is(err, errBusy) || errors.Is(err, syscall.EAGAIN)
	} else {
		outcome.Passing = !errors.Is(err, trust.ErrNoAccount)
	}
	if err != nil {
		outcome.Problem = err.Error()
	}
	return outcome
}

func (p *Porter) start(errand *api.Errand, account *trust.Account) error {
	credential, err := credentialOf(errand, account, uint32(os.Geteuid()))
	if err != nil {
		return err
	}
	program, programErr := os.Executable()
	order, orderErr := json.Marshal(files.Order{
		Conf: p.Conf, Spool: pbs.Text(files.SpoolFor(files.SpoolOf(filepath.Dir(p.Conf), account.UID), errand.Site)), Home: pbs.Text(account.Home), Errand: errand,
	})
	if err := errors.Join(programErr, orderErr); err != nil {
		return err
	}
	helper := exec.Command(filepath.Join(filepath.Dir(program), files.HelperName))
	helper.Dir, helper.Env, helper.Stdin = "/", []string{}, bytes.NewReader(order)
	helper.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: credential}
	if !p.count(account.UID, +1) {
		return errBusy
	}
	if err := helper.Start(); err != nil {
		p.count(account.UID, -1)
		return err
	}
	go func() {
		defer p.count(account.UID, -1)
		if err := helper.Wait(); err != nil {
			slog.Warn("a helper failed", "user", errand.User, "job", errand.Job, "error", err)
		}
	}()
	return nil
}

// count reports whether the user stays within the limit.
func (p *Porter) count(uid uint32, change int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.going == nil {
		p.going = map[uint32]int{}
	}
	if p.going[uid]+change > mostHelpers {
		return false
	}
	p.going[uid] += change
	return true
}

// credentialOf is nil where the helper has the daemon's own rights.
func credentialOf(errand *api.Errand, account *trust.Account, daemon uint32) (*syscall.Credential, error) {
	switch {
	case account.UID == 0 && !errand.Root:
		return nil, fmt.Errorf("user %s has uid 0 there, but the job was not submitted by root", errand.User)
	case account.UID == daemon && daemon != 0:
		return nil, nil
	case daemon != 0:
		return nil, fmt.Errorf("its daemon runs without root, so it cannot act as user %s", errand.User)
	}
	credential := &syscall.Credential{Uid: account.UID, Gid: account.Groups[0].GID}
	for _, group := range account.Groups {
		if credential.Groups = append(credential.Groups, group.GID); group.Name == errand.Group {
			credential.Gid = group.GID
		}
	}
	return credential, nil
}
