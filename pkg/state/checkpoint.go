package state

import "github.com/peerbatch/peerbatch/pkg/pbs"

// Checkpointed is a node's notes on the checkpoints of runs that are going.
type Checkpointed struct {
	Node  string               `json:"node"`
	Notes []pbs.CheckpointNote `json:"notes"`
}

// checkpointForHold asks for a checkpoint of what runs of a job that has just
// been held, and withdraws that once no hold is left. It is the node that then
// stops the run, so a job whose checkpoint fails is never stopped.
func (a *acting) checkpointForHold(job *pbs.Job, held bool) {
	if !job.Spec.CheckpointPolicy().Enabled {
		return
	}
	for _, record := range a.records(target{job: job}) {
		if !record.State.Active() || record.Run.Stop != nil {
			continue
		}
		record = edit(record)
		record.Run = edit(record.Run)
		switch checkpoints := &record.Run.Checkpoints; {
		case held && checkpoints.Wanted == 0:
			checkpoints.Asked++
			checkpoints.Wanted, checkpoints.Problem = checkpoints.Asked, ""
			a.trace(record, byServer, "Checkpoint requested for the hold")
		case record.Holds == 0 && checkpoints.Wanted != 0:
			checkpoints.Wanted = 0
		default:
			continue
		}
		a.put(record)
		if held {
			a.outcome.Checkpointing = append(a.outcome.Checkpointing, record.Run.ID)
		}
	}
}

func (s *State) checkpointed(said *Checkpointed) {
	for _, note := range said.Notes {
		if job := s.runs[note.Run]; job != nil && job.Run.Node() == said.Node && note.Serial > job.Run.Checkpoints.Noted {
			job = edit(job)
			s.noteCheckpoints(job, note)
			s.put(job)
		}
	}
}

// noteCheckpoints enters the notes that are new in a record that is being edited.
func (s *State) noteCheckpoints(job *pbs.Job, notes ...pbs.CheckpointNote) {
	for _, note := range notes {
		if note.Serial <= job.Run.Checkpoints.Noted {
			continue
		}
		job.Run = edit(job.Run)
		checkpoints := &job.Run.Checkpoints
		checkpoints.Noted = note.Serial
		switch {
		case note.Problem != "":
			s.trace(job, byNode, "%s", note.Problem)
			if note.Request != 0 && note.Request == checkpoints.Wanted {
				checkpoints.Wanted, checkpoints.Problem = 0, note.Problem
			}
		case note.Restart:
			s.trace(job, byNode, "Job restarted from checkpoint %s", note.Dir)
			s.emit(pbs.EventRestarted, edit(job))
		default:
			job.Checkpointed = true
			s.trace(job, byNode, "Job checkpointed to %s", note.Dir)
			s.emit(pbs.EventCheckpointed, edit(job))
		}
	}
}
