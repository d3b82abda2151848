package handover

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Bounds on what a host can make home store, and on one message of orders.
const (
	mostResources    = 256
	mostContentBytes = 8 << 20
)

// Lender is home's end of one session.
type Lender struct {
	site string
	// offer has its times by home's clock. It is nil until the host's Hello is committed.
	offer *state.Offer
	// told has the runs that the host knows of, with what it was last told of each.
	told map[pbs.RunID]state.Wish
	// snubs are the lines whose jobs have come back.
	snubs map[state.Line]snub
	// startable has the lines whose first job would fit at home.
	startable map[state.Line]sighting
}

// NewLender starts a session with the host of that name.
func NewLender(site string) *Lender {
	return &Lender{site: site, snubs: map[state.Line]snub{}}
}

// Hear takes in messages, and returns what must be committed, if anything,
// before the Lender is asked for more. If that fails, the session must end.
func (l *Lender) Hear(s *state.State, messages []*FromHost, now pbs.Time) *state.News {
	news := &state.News{Site: l.site}
	for _, message := range messages {
		if message.Hello != nil && l.told == nil {
			l.greet(s, message.Hello, news)
		}
		if l.told == nil {
			continue
		}
		l.hearOfRuns(s, message, news, now)
		if message.Reconfigured {
			clear(l.snubs)
		}
		if message.Offer != nil {
			l.offer = believable(message.Offer, now.Since(message.Time))
		}
	}
	if l.offer != nil && !slices.Equal(l.offer.Resources, s.Dealings(l.site).Resources) {
		news.Resources = &l.offer.Resources
	}
	if news.Hello == nil && news.Resources == nil && len(news.Going)+len(news.Ended) == 0 {
		return nil
	}
	return news
}

func (l *Lender) greet(s *state.State, hello *state.Holding, news *state.News) {
	l.told, news.Hello = map[pbs.RunID]state.Wish{}, &state.Holding{Epoch: hello.Epoch}
	for _, run := range hello.Runs {
		if l.note(s, run); s.Lent(l.site)[run] != nil {
			news.Hello.Runs = append(news.Hello.Runs, run)
		}
	}
}

// note records that the host has a run, which it is told to forget unless it is
// lent. One from a past that home's restore has lost is left to end by itself.
func (l *Lender) note(s *state.State, run pbs.RunID) {
	if _, known := l.told[run]; !known && !s.Roster().Gap.Has(run) {
		l.told[run] = state.Wish{}
	}
}

func (l *Lender) hearOfRuns(s *state.State, message *FromHost, news *state.News, now pbs.Time) {
	lent := s.Lent(l.site)
	for _, going := range message.Going {
		if l.note(s, going.Run); lent[going.Run] != nil && going.Changes(lent[going.Run]) {
			going.Nodes = nodesOf(lent[going.Run], going.Nodes)
			news.Going = append(news.Going, going)
			l.forgive(lent[going.Run])
		}
	}
	for _, ending := range message.Ended {
		run := ending.Result.Run
		job := lent[run]
		if job == nil {
			l.told[run] = state.Wish{}
			continue
		}
		l.note(s, run)
		ending.Nodes, ending.Result.Reason = nodesOf(job, ending.Nodes), pbs.Hearsay(ending.Result.Reason)
		ending.Result.Breach, ending.Result.Checkpoints = nil, nil
		if news.Ended = append(news.Ended, ending); !ending.Fate.Unstarted() {
			l.forgive(job)
		} else if job.Run.Stop == nil {
			l.snub(state.LineOf(job), ending, now)
		}
	}
}

func nodesOf(job *pbs.Job, nodes []string) []string {
	if len(nodes) != len(job.Run.Slots) || slices.ContainsFunc(nodes, func(node string) bool { return pbs.CheckHostName(node) != nil }) {
		return nil
	}
	return nodes
}

// believable bounds an offer, and shifts its times to home's clock.
func believable(said *state.Offer, shift pbs.Duration) *state.Offer {
	offer := *said
	offer.Closed, offer.Queue, offer.Resources, offer.Nodes = pbs.Hearsay(said.Closed), pbs.Hearsay(said.Queue), nil, nil
	for _, def := range said.Resources[:min(len(said.Resources), mostResources)] {
		_, builtin := new(pbs.Config).Resource(def.Name)
		typed := def.Kind.Numeric() || def.Kind == pbs.KindBool || def.Kind == pbs.KindString || def.Kind == pbs.KindStringArray
		if def.PerChunk() && typed && !builtin && pbs.CheckHostName(def.Name) == nil && strings.Trim(def.Flags, "hnfq") == "" && len(def.Flags) <= 4 {
			offer.Resources = append(offer.Resources, def)
		}
	}
	left := state.MostOfferedNodes
	for _, vacancy := range said.Nodes {
		if vacancy.Count = min(vacancy.Count, left); vacancy.Until != 0 {
			vacancy.Until = vacancy.Until.Add(shift)
		}
		if vacancy.Count > 0 {
			offer.Nodes, left = append(offer.Nodes, vacancy), left-vacancy.Count
		}
	}
	return &offer
}

// Orders is the next of what the host has not been told, or nil once it has been told all.
func (l *Lender) Orders(s *state.State, content func(pbs.Digest) []byte) *state.Orders {
	if l.told == nil {
		return nil
	}
	orders, lent := &state.Orders{}, s.Lent(l.site)
	for run := range l.told {
		if lent[run] == nil {
			orders.Forget = append(orders.Forget, run)
			delete(l.told, run)
		}
	}
	var fresh []pbs.RunID
	for run, job := range lent {
		if told, known := l.told[run]; !known {
			fresh = append(fresh, run)
		} else if wish := state.WishOf(job); wish != told {
			orders.Wishes, l.told[run] = append(orders.Wishes, wish), wish
		}
	}
	slices.Sort(orders.Forget)
	slices.SortFunc(orders.Wishes, func(a, b state.Wish) int { return cmp.Compare(a.Run, b.Run) })
	slices.Sort(fresh)
	for size := 0; len(fresh) > 0 && size < mostContentBytes && len(orders.Loans) < loansPerCommand; fresh = fresh[1:] {
		loan := s.LoanOf(lent[fresh[0]])
		orders.Loans, l.told[loan.Run] = append(orders.Loans, loan), loan.Wish
		size += enclose(orders, loan.Spec, content)
	}
	if len(orders.Loans)+len(orders.Wishes)+len(orders.Forget) == 0 {
		return nil
	}
	return orders
}

// enclose adds a job's script and environment unless they are there, and returns the bytes that the job adds.
func enclose(orders *state.Orders, spec *pbs.Spec, content func(pbs.Digest) []byte) (size int) {
	for _, digest := range []pbs.Digest{spec.Script, spec.Environment} {
		if _, there := orders.Contents[digest]; digest != "" && !there {
			if orders.Contents == nil {
				orders.Contents = map[pbs.Digest][]byte{}
			}
			orders.Contents[digest] = content(digest)
			size += len(orders.Contents[digest])
		}
	}
	for _, word := range slices.Concat(spec.Program, spec.ScriptArguments) {
		size += len(word)
	}
	return size
}

// snub keeps a line from a host that has sent one of its jobs back, for twice as long each time.
type snub struct {
	why   string
	until pbs.Time
	pause pbs.Duration
}

const (
	firstCrowdedPause, longestCrowdedPause = pbs.Second / 50, 30 * pbs.Second
	firstRefusedPause, longestRefusedPause = pbs.Minute, pbs.Hour
)

func (l *Lender) snub(line state.Line, ending state.Ending, now pbs.Time) {
	maps.DeleteFunc(l.snubs, func(_ state.Line, old snub) bool { return now.Since(old.until) > longestRefusedPause })
	first, longest := firstCrowdedPause, longestCrowdedPause
	if ending.Fate == state.Refused {
		first, longest = firstRefusedPause, longestRefusedPause
	}
	next := l.snubs[line]
	// Jobs that were lent together count once.
	if next.until <= now {
		next.pause *= 2
	}
	next.pause = min(max(next.pause, first), longest)
	next.why, next.until = ending.Result.Reason, now.Add(next.pause)
	l.snubs[line] = next
}

func (l *Lender) forgive(job *pbs.Job) {
	if len(l.snubs) > 0 && job.InTransit() {
		delete(l.snubs, state.LineOf(job))
	}
}
