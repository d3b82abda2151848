// Package files moves a job's output and staged files between hosts. All of it
// runs as the job's user: in commands, or in a helper that a daemon starts.
package files

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// HelperName is the link, beside the daemons, by which qsub's program is the helper.
const HelperName = "pbs_files"

// Order is a helper's standard input. It has an Errand or a Trip.
type Order struct {
	// Conf is the pbs.conf of the daemon on this host.
	Conf string `json:"conf"`
	// Spool is the user's folder of parcels.
	Spool pbs.Text `json:"spool,omitzero"`
	Home  pbs.Text `json:"home,omitzero"`

	Errand *api.Errand `json:"errand,omitzero"`
	Trip   *Trip       `json:"trip,omitzero"`
}

// Help carries out an order. A Trip's Report goes to out.
func Help(ctx context.Context, in io.Reader, out io.Writer) error {
	var order Order
	if err := json.NewDecoder(in).Decode(&order); err != nil || (order.Errand == nil) == (order.Trip == nil) {
		return errors.New("this is the daemons' helper, and takes its orders from them; see qpeek and qfetch")
	}
	conf, err := api.ReadConf(order.Conf)
	if err != nil {
		return err
	}
	client := &api.Client{Conf: conf}
	if order.Trip != nil {
		return json.NewEncoder(out).Encode(order.Trip.make(ctx, client))
	}
	errand, umask := order.Errand, 0o077
	if errand.Umask != nil {
		umask = *errand.Umask
	}
	syscall.Umask(umask)
	w := meet(ctx, client, errand.Meeting, api.Callee, errand.Exchange != nil)
	defer w.close()
	switch {
	case errand.Exchange != nil:
		order.serveExchange(w)
	case errand.Peek != nil:
		order.servePeek(w)
	case errand.Fetch != nil:
		order.serveFetch(w)
	}
	return nil
}
