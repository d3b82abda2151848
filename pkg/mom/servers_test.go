package mom

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
)

// A call that is handed the present session waits until that ends, and so
// leaves no request waiting at its own server.
func TestADeposedLeaderIsCalledAgain(t *testing.T) {
	present := &session{welcome: api.Welcome{Term: 16}, live: t.Context()}
	s := &servers{current: present}
	if followed, err := s.choose(&session{welcome: api.Welcome{Term: 15}}, "old"); followed != nil || err == nil {
		t.Errorf("an earlier term got session %v and error %v", followed, err)
	}
	if followed, err := s.choose(&session{welcome: api.Welcome{Term: 16}}, "alias"); followed != present || err != nil {
		t.Errorf("the same term got session %v and error %v", followed, err)
	}
}
