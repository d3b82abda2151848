package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/sim"
)

// Federation sets several sites, each alone, beside the same sites as peers.
type Federation struct {
	Policy string `json:"policy"`
	// Waits is all sites' jobs when federated, and Alone the same jobs otherwise.
	sim.Waits
	Alone sim.Waits `json:"alone"`
	Sites []Member  `json:"sites"`
}

// Member is how one site's own jobs fared, wherever they ran.
type Member struct {
	Log       string    `json:"log"`
	Credit    string    `json:"credit,omitzero"`
	CPUs      int64     `json:"cpus"`
	Alone     sim.Waits `json:"alone"`
	Federated sim.Waits `json:"federated"`
	// Lent counts its jobs that went to a peer, and Hosted the peers' that came.
	Lent    int       `json:"lent"`
	Hosted  int       `json:"hosted"`
	Dropped sim.Drops `json:"dropped"`
}

// Federated compares two results for each log.
func Federated(logs []string, alone, federated []*sim.Result) Federation {
	f := Federation{Policy: federated[0].Policy}
	var allAlone, allFederated []sim.Service
	for i, result := range federated {
		member := Member{
			Log: logs[i], Credit: result.Workload.Credit, CPUs: result.CPUs, Hosted: result.Hosted,
			Alone: sim.Summarise(alone[i].Served()), Federated: sim.Summarise(result.Served()), Dropped: append(sim.Drops{}, result.Dropped...),
		}
		for _, outcome := range result.Outcomes {
			if outcome.Away {
				member.Lent++
			}
		}
		f.Sites = append(f.Sites, member)
		allAlone, allFederated = slices.AppendSeq(allAlone, alone[i].Served()), slices.AppendSeq(allFederated, result.Served())
	}
	f.Alone, f.Waits = sim.Summarise(slices.Values(allAlone)), sim.Summarise(slices.Values(allFederated))
	return f
}

// Federations has one for each policy.
type Federations []Federation

// WriteJSON writes an object for one policy, and an array of them for several.
func (fs Federations) WriteJSON(to io.Writer) error {
	encoder := json.NewEncoder(to)
	if encoder.SetIndent("", "  "); len(fs) == 1 {
		return encoder.Encode(fs[0])
	}
	return encoder.Encode(fs)
}

// WriteTable writes the figures for a terminal.
func (fs Federations) WriteTable(to io.Writer) error {
	var text strings.Builder
	for i, member := range fs[0].Sites {
		fmt.Fprintf(&text, "Site %d: %s, %d CPUs", i+1, printable(member.Log), member.CPUs)
		if member.Credit != "" {
			text.WriteString(" (" + printable(member.Credit) + ")")
		}
		text.WriteString("\n")
	}
	rows := [][]string{{"policy", "site", "jobs", "wait alone", "federated", "change", "longest alone", "federated", "lent", "hosted"}}
	var remarks []string
	for _, f := range fs {
		all := Member{Alone: f.Alone, Federated: f.Waits}
		for i, member := range f.Sites {
			rows = append(rows, member.row(f.Policy, fmt.Sprint(i+1)))
			all.Lent, all.Hosted = all.Lent+member.Lent, all.Hosted+member.Hosted
			for _, drop := range member.Dropped {
				if remark := fmt.Sprintf("Site %d: %s left out, from job %s on: %s", i+1, jobs(drop.Jobs), drop.First, drop.Why); !slices.Contains(remarks, remark) {
					remarks = append(remarks, remark)
				}
			}
		}
		rows = append(rows, all.row(f.Policy, "all"))
	}
	text.WriteString("\n")
	if err := writeRows(&text, rows); err != nil {
		return err
	}
	text.WriteString("\nWaits are means over a site's own jobs, wherever they ran.\n")
	for _, remark := range remarks {
		text.WriteString(printable(remark) + "\n")
	}
	_, err := io.WriteString(to, text.String())
	return err
}

func (m Member) row(policy, site string) []string {
	change := "-"
	if m.Alone.MeanWait > 0 {
		change = fmt.Sprintf("%+.0f%%", 100*(m.Federated.MeanWait/m.Alone.MeanWait-1))
	}
	return []string{
		policy, site, grouped("%d", m.Federated.Jobs), clock(m.Alone.MeanWait), clock(m.Federated.MeanWait), change,
		clock(m.Alone.MaxWait), clock(m.Federated.MaxWait), grouped("%d", m.Lent), grouped("%d", m.Hosted),
	}
}
