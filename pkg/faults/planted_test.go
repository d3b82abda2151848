package faults

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/e2e/programs"
)

// plantedBug is a planting that the checker must notice.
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

// planting replaces a piece of one source file, for one build only.
type planting struct{ file, right, wrong string }

func buildWith(t *testing.T, plantings ...planting) (dir string) {
	dir, err := programs.PublicTempDir()
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	changed := map[string]string{}
	for _, p := range plantings {
		original, err := filepath.Abs(p.file)
		must(t, err)
		source, err := os.ReadFile(cmp.Or(changed[original], original))
		must(t, err)
		if found := strings.Count(string(source), p.right); found != 1 {
			t.Fatalf("%s has %q %d times: plant it anew", p.file, p.right, found)
		}
		changed[original] = filepath.Join(dir, strings.ReplaceAll(original, "/", "_"))
		must(t, os.WriteFile(changed[original], []byte(strings.Replace(string(source), p.right, p.wrong, 1)), 0o600))
	}
	overlay := filepath.Join(dir, "overlay.json")
	replacements, err := json.Marshal(struct{ Replace map[string]string }{changed})
	must(t, err)
	must(t, os.WriteFile(overlay, replacements, 0o600))
	must(t, programs.Build(dir, "BUILD_FLAGS=-trimpath -overlay="+overlay))
	return dir
}

func requireCaught(t *testing.T, violations []violation, rules ...rule) {
	for _, broken := range rules {
		others := func(v violation) bool { return v.rule != broken }
		if found := slices.DeleteFunc(slices.Clone(violations), others); len(found) > 0 {
			t.Logf("caught %d times, such as: %s", len(found), found[0])
		} else {
			t.Errorf("the checker did not find %q, but: %v", broken, violations)
		}
	}
}

func TestPlantedBugsAreCaught(t *testing.T) {
	skipUnlessAsked(t)
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			dir := isolate(t, func() string { return buildWith(t, planting{bug.file, bug.right, bug.wrong}) })
			if dir == "" {
				return
			}
			tr := trial{seed: 1, deck: []card{bug.card}, faults: 10, isolated: true, longestJob: 4 * time.Second}
			requireCaught(t, check(tr.run(t, dir), quota{}), bug.breaks...)
		})
	}
}
