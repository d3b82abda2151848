package qmgr

import (
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/cli"
)

func TestAnInvisibleCharacterInQuotesIsPointedOut(t *testing.T) {
	command := Qmgr()
	var stderr strings.Builder
	command.SetIn(strings.NewReader("set queue a acl_users = ann\u200b\nset queue a acl_users += \"-eve\u200b\"\n"))
	command.SetErr(&stderr)
	const want = `qmgr: warning: acl_users = "-eve\u200b" keeps an invisible character; if it was pasted, type it again (line 2)` + "\n"
	if status := cli.Run(command, []string{"-n"}); status != 0 || stderr.String() != want {
		t.Errorf("got status %d and %q, want %q", status, &stderr, want)
	}
}
