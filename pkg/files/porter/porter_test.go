package porter

import (
	"reflect"
	"syscall"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

func TestWhoseRightsAHelperHas(t *testing.T) {
	groups := []trust.Group{{Name: "users", GID: 100}, {Name: "chem", GID: 200}}
	for name, test := range map[string]struct {
		errand      api.Errand
		uid, daemon uint32
		want        *syscall.Credential
		refused     bool
	}{
		"the job's group":         {errand: api.Errand{Group: "chem"}, uid: 7, want: &syscall.Credential{Uid: 7, Gid: 200, Groups: []uint32{100, 200}}},
		"a group not the user's":  {errand: api.Errand{Group: "wheel"}, uid: 7, want: &syscall.Credential{Uid: 7, Gid: 100, Groups: []uint32{100, 200}}},
		"root's job":              {errand: api.Errand{Root: true}, want: &syscall.Credential{Gid: 100, Groups: []uint32{100, 200}}},
		"uid 0 on this host only": {refused: true},
		"a user's own daemon":     {uid: 7, daemon: 7},
		"another user's daemon":   {uid: 7, daemon: 8, refused: true},
	} {
		got, err := credentialOf(&test.errand, &trust.Account{UID: test.uid, Groups: groups}, test.daemon)
		if !reflect.DeepEqual(got, test.want) || (err != nil) != test.refused {
			t.Errorf("%s: got %+v and %v", name, got, err)
		}
	}
}
