package main

import (
	"context"
	"errors"
	"os/user"
	"strings"
)

// atPeer measures a row while the cluster's own node is offline, so that every
// job must be pulled by a second cluster of the same size.
func atPeer(measure func(context.Context, *trial) ([]figure, error)) func(context.Context, *trial) ([]figure, error) {
	return func(ctx context.Context, t *trial) (figures []figure, err error) {
		home, ok := t.cluster.(*peerbatch)
		if !ok {
			return nil, errors.New("only peerbatch has peers")
		}
		host := &peerbatch{bin: home.bin, name: "peer", slots: home.slots, servers: 1}
		if host.dir, err = publicDir(t.work, ""); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, host.close()) }()
		if err := host.start(ctx); err != nil {
			return nil, err
		}
		if err := t.federate(ctx, home, host); err != nil {
			return nil, err
		}
		figures, err = measure(ctx, t)
		for i := range figures {
			figures[i].label = "At a peer: " + strings.ToLower(figures[i].label)
		}
		return figures, err
	}
}

func (t *trial) federate(ctx context.Context, home, host *peerbatch) error {
	owner := t.user.name
	if owner == "" {
		self, err := user.Current()
		if err != nil {
			return err
		}
		owner = self.Username
	}
	manage := func(p *peerbatch, program string, args ...string) (string, error) {
		return account{}.run(ctx, t.work, p.environment(), append([]string{p.program(program)}, args...)...)
	}
	token, err := manage(home, "pbsserver", "peer", "invite")
	if err != nil {
		return err
	}
	_, joinErr := manage(host, "pbsserver", "peer", "join", token)
	_, hostErr := manage(host, "qmgr", "-c", "set peer local users = "+owner+":"+owner)
	_, homeErr := manage(home, "qmgr", "-c", "set queue workq peer_export = True; set node node1 state = offline")
	return errors.Join(joinErr, hostErr, homeErr)
}
