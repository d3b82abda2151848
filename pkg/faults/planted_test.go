package faults

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/e2e/programs"
)

// plantedBug replaces a piece of one source file, for one build only.
type plantedBug struct {
	name, file, right, wrong string
	// card is the fault that brings it out.
	card   card
	breaks []rule
}

var plantedBugs = []plantedBug{
	{
		name: "ReceiptsAreIgnored", file: "../state/receipt.go",
		right: "return receipt.Outcome, true", wrong: "return receipt.Outcome, false",
		card:   card{kind: loseAnswers, copies: 1},
		breaks: []rule{jobDuplicated},
	},
	{
		name: "SilenceIsTakenForDeath", file: "../state/command.go",
		right: "s.nodeDown(command.NodeDown.Name)",
		wrong: `s.nodeDown(command.NodeDown.Name)
			err = s.giveUp(command.Caller, &GiveUp{Node: command.NodeDown.Name})`,
		card:   card{kind: killMom, copies: 1, least: time.Second, most: time.Second},
		breaks: []rule{runsOverlap, completedTwice},
	},
}

func (bug plantedBug) build(t *testing.T) (dir string) {
	dir = t.TempDir()
	original, err := filepath.Abs(bug.file)
	must(t, err)
	source, err := os.ReadFile(original)
	must(t, err)
	if found := strings.Count(string(source), bug.right); found != 1 {
		t.Fatalf("%s has %q %d times: plant the bug anew", bug.file, bug.right, found)
	}
	changed, overlay := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json")
	must(t, os.WriteFile(changed, []byte(strings.Replace(string(source), bug.right, bug.wrong, 1)), 0o600))
	replacements, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: changed}})
	must(t, err)
	must(t, os.WriteFile(overlay, replacements, 0o600))
	must(t, programs.Build(dir, "BUILD_FLAGS=-trimpath -overlay="+overlay))
	return dir
}

func TestPlantedBugsAreCaught(t *testing.T) {
	skipUnlessAsked(t)
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			dir := isolate(t, func() string { return bug.build(t) })
			if dir == "" {
				return
			}
			tr := trial{seed: 1, deck: []card{bug.card}, faults: 10, isolated: true, longestJob: 4 * time.Second}
			violations := check(tr.run(t, dir), quota{})
			for _, broken := range bug.breaks {
				others := func(v violation) bool { return v.rule != broken }
				if found := slices.DeleteFunc(slices.Clone(violations), others); len(found) > 0 {
					t.Logf("caught %d times, such as: %s", len(found), found[0])
				} else {
					t.Errorf("the checker did not find %q, but: %v", broken, violations)
				}
			}
		})
	}
}
