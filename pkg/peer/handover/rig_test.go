package handover_test

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/peer/handover"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// site is a state machine whose workq is exported.
type site struct {
	*statetest.Cluster
	name string
}

func newSite(t *testing.T, name string, cpus ...int) *site {
	s := &site{statetest.Empty(t), name}
	s.Do(&state.Command{Found: &state.Found{Config: pbs.NewConfig(name), Server: pbs.Member{Name: "server1", Role: pbs.ServerHost}}})
	for i, count := range cpus {
		s.Do(&state.Command{NodeUp: nodeUp("n"+strconv.Itoa(i+1), count)})
	}
	s.Manage(pbs.Set, pbs.QueueObject, "workq", "peer_export=True")
	s.Manage(pbs.Set, pbs.ServerObject, "", "next_job_number=1")
	return s
}

func nodeUp(name string, cpus int) *state.NodeUp {
	return &state.NodeUp{Name: name, Journal: "first", Resources: pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(int64(cpus)))}
}

func (s *site) approve(other *site) {
	s.Accepted(s.Do(&state.Command{Caller: statetest.Admin, Peering: &state.Peering{Site: pbs.Site{Name: other.name, Key: []byte(other.name)}, Standing: pbs.PeerApproved}}))
	s.Manage(pbs.Set, pbs.PeerObject, other.name, "users=alice:guest")
}

// roamer submits a job of Alice's that may go anywhere.
func (s *site) roamer(settings ...string) pbs.JobID {
	s.T.Helper()
	return s.Submit(append(settings, "peer=True")...)
}

// guests are in the order of their runs here.
func (s *site) guests(home *site) []*pbs.Job { return state.InRunOrder(s.Guests(home.name)) }

func (s *site) end(job *pbs.Job, result pbs.Result) {
	result.Run, result.Ended = job.Run.ID, s.Now
	for _, node := range job.Run.Hosts() {
		s.Do(&state.Command{Report: &state.Report{Node: node, Results: []pbs.Result{result}}})
	}
}

var ranWell = pbs.Result{Usage: pbs.Usage{Session: 1}}

// restore makes the site what it was after that many commands, in a new epoch.
func (s *site) restore(commands int) {
	old := s.Cluster
	s.Cluster = statetest.Empty(old.T)
	for _, command := range old.Log[:commands] {
		s.Do(command)
	}
	s.Now, s.Observe = old.Now.Add(pbs.Second), old.Observe
	s.Do(&state.Command{Found: &state.Found{Epoch: uint64(s.Now.Unix()), Server: pbs.Member{Name: "server1", Role: pbs.ServerHost}}})
}

// session is one connection, with the messages that are on their way.
type session struct {
	home, host *site
	lender     *handover.Lender
	borrower   *handover.Borrower
	up         []*handover.FromHost
	down       []*state.Orders
}

func connect(home, host *site) *session {
	return &session{home: home, host: host, lender: handover.NewLender(host.name), borrower: handover.NewBorrower(home.name)}
}

// peers is a home, and a host with nodes of those sizes, that have spoken.
func peers(t *testing.T, homeCPUs []int, hostCPUs ...int) (home, host *site, s *session) {
	home, host = newSite(t, "a", homeCPUs...), newSite(t, "b", hostCPUs...)
	home.approve(host)
	host.approve(home)
	s = connect(home, host)
	s.settle()
	return home, host, s
}

func overTheWire[Message any](t testing.TB, message *Message) *Message {
	received := new(Message)
	sent, err := json.Marshal(message)
	if err == nil {
		err = json.Unmarshal(sent, received)
	}
	if err != nil {
		t.Fatal(err)
	}
	return received
}

// tell has the host speak, with a sample of each guest if sampled.
func (s *session) tell(sampled bool) {
	var samples []pbs.Sample
	for _, job := range s.host.guests(s.home) {
		if sampled {
			samples = append(samples, pbs.Sample{Run: job.Run.ID})
		}
	}
	s.sample(samples)
}

func (s *session) sample(samples []pbs.Sample) {
	if message := s.borrower.Tell(s.host.State, samples, s.host.Now); message != nil {
		s.up = append(s.up, overTheWire(s.host.T, message))
	}
}

func (s *session) hear(message *handover.FromHost) {
	if news := s.lender.Hear(s.home.State, []*handover.FromHost{message}, s.home.Now); news != nil {
		s.home.Do(&state.Command{News: overTheWire(s.home.T, news)})
	}
}

func (s *session) lend() {
	if lend, _ := s.lender.Choose(s.home.State, s.home.Now); lend != nil {
		s.home.Do(&state.Command{Lend: lend})
	}
}

func (s *session) order() {
	if orders := s.lender.Orders(s.home.State, nil); orders != nil {
		s.down = append(s.down, overTheWire(s.home.T, orders))
	}
}

func (s *session) obey(orders *state.Orders) {
	accounts := map[string]pbs.Caller{"alice": {User: "guest", Groups: []string{"guests"}}}
	s.host.Do(&state.Command{Hosting: &state.Hosting{Site: s.home.name, Orders: *orders, Accounts: accounts}})
}

// settle delivers all messages in order, until there are no more.
func (s *session) settle() {
	for first := true; ; first = false {
		s.tell(first)
		for _, message := range s.up {
			s.hear(message)
		}
		s.lend()
		s.order()
		for _, orders := range s.down {
			s.obey(orders)
		}
		quiet := len(s.down) == 0
		if s.up, s.down = nil, nil; quiet {
			return
		}
	}
}

// lent is the ids of the jobs that the host has been lent.
func (s *session) lent() (ids []string) {
	lent := s.home.Lent(s.host.name)
	for _, run := range slices.Sorted(maps.Keys(lent)) {
		ids = append(ids, lent[run].ID.String())
	}
	return ids
}

func (s *session) expectLent(ids ...string) {
	s.home.T.Helper()
	if s.settle(); !slices.Equal(s.lent(), ids) {
		s.home.T.Fatalf("jobs %v are lent, want %v", s.lent(), ids)
	}
}

func (s *session) pass(time pbs.Duration) {
	s.home.Now, s.host.Now = s.home.Now.Add(time), s.host.Now.Add(time)
}
