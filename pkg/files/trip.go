package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Trip is a run's dealings with the submit host, before it starts or once it has ended.
type Trip struct {
	Run pbs.RunID `json:"run"`
	// StageIn has the path on the node for each of the job's stage-ins to make.
	StageIn map[int]pbs.Text `json:"stagein,omitzero"`
	Parcel  Parcel           `json:"parcel,omitzero"`
}

// Report is the outcome of a Trip.
type Report struct {
	Problem string `json:"problem,omitzero"`
	// Away means that the submit host could not be reached, or was lost.
	Away bool `json:"away,omitzero"`
	// Local means that a stage-in failed on this node, and not for want of its source.
	Local bool `json:"local,omitzero"`
	// Spent are the staged files that are now safe on the submit host.
	Spent []pbs.Text `json:"spent,omitzero"`
}

func (t *Trip) make(ctx context.Context, client *api.Client) (report Report) {
	defer t.Parcel.lock()()
	items, err := t.Parcel.items()
	if err != nil || len(items)+len(t.StageIn) == 0 {
		return Report{Problem: outcome(err).Problem}
	}
	appointment, err := t.appoint(ctx, client)
	if err != nil {
		refusal := pbs.AsError(err)
		return Report{Problem: "cannot reach the submit host: " + refusal.Detail, Away: refusal.Code == pbs.ErrUnavailable}
	}
	w := meet(ctx, client, appointment.Meeting, api.Caller, true)
	defer w.close()
	for index, to := range t.StageIn {
		if problem := w.stageIn(index, string(to)); problem != nil {
			err = fmt.Errorf("cannot stage in from %s: %w", appointment.Host, problem)
			_, theirs := errors.AsType[theirProblem](problem)
			report.Local = !theirs
			break
		}
	}
	for _, item := range items {
		spent, problem := w.deliver(item, items)
		if _, staged := item.staged(); problem != nil && staged {
			err = cmp.Or(err, fmt.Errorf("cannot stage out %q to %s: %w", item.source(), appointment.Host, problem))
		} else if problem != nil {
			err = cmp.Or(err, fmt.Errorf("cannot deliver output to %s: %w", appointment.Host, problem))
		} else if staged && spent != "" {
			report.Spent = append(report.Spent, pbs.Text(spent))
		}
	}
	report.Problem, report.Away = outcome(err).Problem, w.broken != nil
	return report
}

// appoint outlasts any outage of the node's daemon or of the servers, during
// which no other job could start anyway. The leader says when to give up.
func (t *Trip) appoint(ctx context.Context, client *api.Client) (*api.Appointment, error) {
	for {
		appointment, err := client.Exchange(ctx, api.ExchangeRequest{Run: t.Run, Ended: t.Parcel != ""})
		if _, down := errors.AsType[*api.Unreachable](err); !down || ctx.Err() != nil {
			return appointment, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (w *wire) ask(a ask) (message, error) {
	_ = w.send(message{Ask: &a}) // answer finds the wire broken
	return w.answer()
}

func (w *wire) stageIn(index int, to string) error {
	p, err := plantingAt(to)
	if err != nil {
		return err
	}
	defer p.root.Close()
	if _, err := w.ask(ask{StageIn: &index}); err != nil {
		return err
	}
	return w.receiveTree(p)
}

// deliver returns the item's source, unless that may be the stored file itself.
func (w *wire) deliver(one item, all []item) (spent string, err error) {
	source := one.source()
	info, err := os.Stat(source)
	if err != nil {
		return "", err
	}
	a := ask{Output: pbs.Stream(one.slot)}
	if index, staged := one.staged(); staged {
		a = ask{StageOut: &index, Name: pbs.Text(path.Base(one.path)), Inode: inodeOf(info)}
		for _, other := range all {
			if its, staged := other.staged(); staged && its == index && other != one {
				a.Several = true
				break
			}
		}
	}
	granted, err := w.ask(a)
	if err != nil {
		return "", err
	}
	sendErr := w.sendTree(source)
	if _, err := w.answer(); err != nil || sendErr != nil {
		return "", cmp.Or(sendErr, err)
	}
	if granted.Twin {
		source = ""
	}
	return source, os.Remove(one.path)
}
