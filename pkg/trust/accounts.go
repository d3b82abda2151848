package trust

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	accountLifetime = time.Minute
	lookupTimeout   = 10 * time.Second
)

// ErrNoAccount means that this host certainly has no such user. Any other
// error of a look-up may pass.
var ErrNoAccount = errors.New("no such user on this host")

// Account is a user of this host.
type Account struct {
	Name string
	UID  uint32
	// Groups has the login group first.
	Groups      []Group
	Home, Shell string
}

// Group is a group of this host. One without a name goes by its number.
type Group struct {
	Name string
	GID  uint32
}

// Accounts looks users up, and remembers them for a minute. It asks getent and
// id, because os/user without cgo sees neither LDAP nor SSSD. The zero value
// is ready for use.
type Accounts struct {
	flight singleflight.Group
	mu     sync.Mutex
	known  map[string]remembered
}

type remembered struct {
	account *Account
	until   time.Time
}

// ByUID finds a user by number.
func (a *Accounts) ByUID(uid uint32) (*Account, error) {
	return a.ByName(strconv.FormatUint(uint64(uid), 10))
}

// ByName finds a user by name, or by a number in decimal.
func (a *Accounts) ByName(key string) (*Account, error) {
	a.mu.Lock()
	entry := a.known[key]
	a.mu.Unlock()
	if time.Now().Before(entry.until) {
		return entry.account, nil
	}
	found, err, _ := a.flight.Do(key, func() (any, error) { return lookUp(key) })
	if err != nil {
		return nil, fmt.Errorf("user %s: %w", key, err)
	}
	account, _ := found.(*Account)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.known == nil {
		a.known = map[string]remembered{}
	}
	a.known[key] = remembered{account: account, until: time.Now().Add(accountLifetime)}
	return account, nil
}

func lookUp(key string) (*Account, error) {
	line, err := ask("getent", "passwd", "--", key)
	if notFound(err) {
		if key == strconv.Itoa(os.Getuid()) {
			return namelessSelf(key), nil
		}
		return nil, ErrNoAccount
	} else if err != nil {
		return nil, err
	}
	fields := strings.Split(line, ":")
	if len(fields) != 7 {
		return nil, fmt.Errorf("getent passwd gave %q, not seven fields", line)
	}
	uid, err := strconv.ParseUint(fields[2], 10, 32)
	if err != nil {
		return nil, err
	}
	groups, err := lookUpGroups(fields[0])
	return &Account{Name: fields[0], UID: uint32(uid), Groups: groups, Home: fields[5], Shell: cmp.Or(fields[6], "/bin/sh")}, err
}

// namelessSelf is the daemon's own user where it has no entry, as in a
// container that was started with a bare number.
func namelessSelf(uid string) *Account {
	return &Account{
		Name:   uid,
		UID:    uint32(os.Getuid()),
		Groups: []Group{{Name: strconv.Itoa(os.Getgid()), GID: uint32(os.Getgid())}},
		Home:   cmp.Or(os.Getenv("HOME"), "/"),
		Shell:  "/bin/sh",
	}
}

func lookUpGroups(user string) ([]Group, error) {
	listed, err := ask("id", "-G", "--", user)
	if err != nil {
		return nil, err
	}
	// Not "id -Gn": names from a directory service may hold spaces.
	numbers := strings.Fields(listed)
	entries, err := ask("getent", append([]string{"group"}, numbers...)...)
	if err != nil && !notFound(err) {
		return nil, err
	}
	names := map[string]string{}
	for entry := range strings.Lines(entries) {
		if fields := strings.Split(entry, ":"); len(fields) > 2 {
			names[fields[2]] = fields[0]
		}
	}
	var groups []Group
	for _, number := range numbers {
		gid, err := strconv.ParseUint(number, 10, 32)
		if err != nil {
			return nil, err
		}
		groups = append(groups, Group{Name: cmp.Or(names[number], number), GID: uint32(gid)})
	}
	return groups, nil
}

func ask(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, args...).Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w", program, args[0], err)
	}
	return strings.TrimSpace(string(output)), err
}

// notFound recognises getent's exit status for a missing key.
func notFound(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == 2
}
