package jobattr

import "github.com/peerbatch/peerbatch/pkg/pbs"

func setPeer(e edit, value string) error {
	if e.Peer = nil; value == "" {
		return nil
	}
	e.Peer = new(bool)
	return setTruth(e.Peer, value)
}

func peer(j *status) pbs.Value { return only(j.Spec.Peer != nil, pbs.Bool(j.Spec.Roams())) }

func execServer(j *status) pbs.Value {
	if !j.Away() {
		return pbs.Value{}
	}
	return text(j.Run.Loan.Site)
}

func peerOrigin(j *status) pbs.Value {
	if j.Guest == nil {
		return pbs.Value{}
	}
	return text(j.Guest.ID())
}
