package sim

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/peer/handover"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// session is the two ends of a host's session with a home. Messages take no time.
type session struct {
	home, host *Cluster
	lender     *handover.Lender
	borrower   *handover.Borrower
	// told and chosen are the clusters' versions when the host last spoke, and home last chose.
	told, chosen int
	// wake is when home wants to choose again, or 0.
	wake pbs.Time
}

// Align shifts logs so that their first jobs arrive together. Unless whole, it
// also ends them all where the shortest ends: a site without jobs of its own
// would make any federation look good.
func Align(whole bool, workloads ...*Workload) {
	var start, end pbs.Time
	for _, w := range workloads {
		if len(w.Jobs) > 0 {
			start = max(start, w.Jobs[0].Arrival)
		}
	}
	for _, w := range workloads {
		if len(w.Jobs) == 0 {
			continue
		}
		shift := start.Since(w.Jobs[0].Arrival)
		w.Origin = w.Origin.Add(shift)
		for i := range w.Jobs {
			w.Jobs[i].Arrival = w.Jobs[i].Arrival.Add(shift)
		}
		end = earlier(end, w.Jobs[len(w.Jobs)-1].Arrival)
	}
	for _, w := range workloads {
		if after := slices.IndexFunc(w.Jobs, func(job Job) bool { return job.Arrival > end }); after >= 0 && !whole {
			w.Jobs = w.Jobs[:after]
		}
	}
}

// Federate makes peers of clusters that have not been replayed, and whose names
// differ. Each exports all its queues, takes the others' users under one account
// for each site, and gives each peer these settings, as from qmgr's "set peer".
func Federate(clusters []*Cluster, settings ...pbs.Setting) error {
	for _, home := range clusters {
		for _, queue := range home.state.Config().Queues {
			if _, err := home.Manage(pbs.Directive{Verb: pbs.Set, Object: pbs.QueueObject, Name: queue.Name, Settings: []pbs.Setting{{Name: "peer_export", Value: "True"}}}); err != nil {
				return err
			}
		}
		for _, host := range clusters {
			if host == home {
				continue
			}
			if err := host.approve(home.name(), settings); err != nil {
				return err
			}
			s := &session{home: home, host: host, lender: handover.NewLender(host.name()), borrower: handover.NewBorrower(home.name())}
			home.sessions, host.homes = append(home.sessions, s), append(host.homes, home)
		}
	}
	return nil
}

func (c *Cluster) name() string { return c.state.Config().Name }

func guestAccount(site string) string { return "guest-" + site }

func (c *Cluster) approve(site string, settings []pbs.Setting) error {
	approval := &state.Peering{Site: pbs.Site{Name: site, Key: []byte(site)}, Standing: pbs.PeerApproved}
	if refusal := c.apply(&state.Command{Caller: manager, Peering: approval}).Refusal; refusal != nil {
		return refusal
	}
	users := pbs.Setting{Name: "users", Value: pbs.Text(pbs.AnyUser + ":" + guestAccount(site))}
	_, err := c.Manage(pbs.Directive{Verb: pbs.Set, Object: pbs.PeerObject, Name: site, Settings: append([]pbs.Setting{users}, settings...)})
	return err
}

// receive makes a new guest's stay that of the job at its home.
func (c *Cluster) receive(job *pbs.Job) {
	home := c.homes[slices.IndexFunc(c.homes, func(home *Cluster) bool { return home.name() == job.Guest.Site })]
	c.present[job.ID.Seq] = home.present[job.Guest.Job.Seq]
	home.present[job.Guest.Job.Seq].Away = true
	c.result.Hosted++
}

// trade lets the clusters lend until none has more to say, with a round of
// planning after each exchange: what has left may have held others back.
func trade(clusters []*Cluster) error {
	for range mostRounds {
		quiet := true
		for _, home := range clusters {
			for _, s := range home.sessions {
				if !s.exchange() {
					continue
				}
				quiet = false
				for _, c := range []*Cluster{s.host, s.home} {
					if err := c.plan(); err != nil {
						return err
					}
				}
			}
		}
		if quiet {
			return nil
		}
	}
	return clusters[0].fault("of a federation never comes to rest")
}

// exchange reports whether jobs were lent.
func (s *session) exchange() bool {
	home, host, now := s.home, s.host, s.home.now
	// An offer to a site at which nothing waits would only cost time.
	if !home.state.HasWaiting() && len(host.state.Dealings(home.name()).Endings) == 0 {
		s.wake = 0
		return false
	}
	if s.told == host.version && s.chosen == home.version && (s.wake == 0 || s.wake > now) {
		return false
	}
	if s.told != host.version {
		if message := s.borrower.Tell(host.state, nil, now); message != nil {
			if news := s.lender.Hear(home.state, []*handover.FromHost{message}, now); news != nil {
				home.apply(&state.Command{News: news})
			}
		}
	}
	var lend *state.Lend
	if lend, s.wake = s.lender.Choose(home.state, now); lend != nil {
		home.apply(&state.Command{Lend: lend})
	}
	orders := s.lender.Orders(home.state, nil)
	if s.told, s.chosen = host.version, home.version; orders == nil {
		return false
	}
	account := callerOf(guestAccount(home.name()), "guests")
	hosting := &state.Hosting{Site: home.name(), Orders: *orders, Accounts: map[string]pbs.Caller{}}
	for _, loan := range orders.Loans {
		hosting.Accounts[loan.Spec.Owner] = account
	}
	if host.apply(&state.Command{Hosting: hosting}); len(orders.Loans) == 0 {
		s.told = host.version
	}
	return len(orders.Loans) > 0
}
