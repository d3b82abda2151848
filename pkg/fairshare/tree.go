package fairshare

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The bounds of a tree.
const (
	MaxEntries = 50_000
	MaxDepth   = 32
	MaxShares  = 1_000_000_000_000
	maxName    = 512
)

func checkName(name string) error {
	if name == "" || len(name) > maxName || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return fmt.Errorf("%.100q is no name: write 1 to %d bytes of printable UTF-8", name, maxName)
	}
	return nil
}

// ParseShare reads NAME ID PARENT SHARES.
func ParseShare(line string) (pbs.Share, error) {
	words := strings.Fields(line)
	if len(words) != 4 {
		return pbs.Share{}, fmt.Errorf("%.100q is not four words: write NAME ID PARENT SHARES with blanks between them, such as \"physics 10 root 60\"", line)
	}
	share := pbs.Share{Name: words[0], Parent: words[2]}
	if share.Parent == RootName {
		share.Parent = pbs.ShareRoot
	}
	var idErr, sharesErr error
	share.ID, idErr = strconv.ParseInt(words[1], 10, 64)
	share.Shares, sharesErr = strconv.ParseInt(words[3], 10, 64)
	switch {
	case idErr != nil || share.ID < 0:
		return share, fmt.Errorf("the ID of %.100q is %.100q: write a whole number, in the order NAME ID PARENT SHARES", share.Name, words[1])
	case sharesErr != nil || share.Shares < 0 || share.Shares > MaxShares:
		return share, fmt.Errorf("the shares of %.100q are %.100q: write a whole number from 0 to %d", share.Name, words[3], int64(MaxShares))
	case strings.ContainsAny(share.Name, `,;#"'“”‘’`):
		return share, fmt.Errorf("the name %.100q has a comma, semicolon, # or quote: leave that out", share.Name)
	case share.Name == pbs.ShareUnknown || share.Parent == pbs.ShareUnknown:
		return share, errors.New("the group unknown holds those who are not listed: leave this line out, and set sched unknown_shares")
	case share.Name == RootName:
		return share, errors.New(RootName + " is always there: leave this line out")
	}
	return share, cmp.Or(checkName(share.Name), checkName(share.Parent))
}

// FormatShare is the line that ParseShare reads.
func FormatShare(share pbs.Share) string {
	return fmt.Sprintf("%s %d %s %d", share.Name, share.ID, share.Parent, share.Shares)
}

// entryError is a fault of the entry with that index.
type entryError struct {
	error
	index int
}

// Arrange checks that the entries make a tree, and returns them with each
// parent before its children, and otherwise in their order.
func Arrange(entries []pbs.Share) ([]pbs.Share, error) {
	if len(entries) > MaxEntries {
		return nil, fmt.Errorf("%d entries, but a tree may have at most %d: give shares to groups or projects", len(entries), MaxEntries)
	}
	indexOf := make(map[string]int, len(entries))
	for at, entry := range entries {
		if _, twice := indexOf[entry.Name]; twice {
			return nil, entryError{fmt.Errorf("%s is listed twice: keep one, or set fairshare_entity = egroup:euser and write GROUP:%[1]s", entry.Name), at}
		}
		indexOf[entry.Name] = at
	}
	tree, placed := make([]pbs.Share, 0, len(entries)), make([]bool, len(entries))
	for at := range entries {
		path := []int{at}
		for entry := entries[at]; entry.Parent != pbs.ShareRoot; {
			parent, listed := indexOf[entry.Parent]
			if !listed {
				return nil, entryError{fmt.Errorf("the parent of %s is %s, which is not listed: add it, or write root", entry.Name, entry.Parent), path[len(path)-1]}
			}
			if len(path) == MaxDepth {
				return nil, entryError{fmt.Errorf("the parents of %s do not lead to root within %d levels: look for a circle", entries[at].Name, MaxDepth), at}
			}
			path, entry = append(path, parent), entries[parent]
		}
		for _, index := range slices.Backward(path) {
			if !placed[index] {
				tree, placed[index] = append(tree, entries[index]), true
			}
		}
	}
	return tree, nil
}

// ParseFile reads the text of a resource_group file.
func ParseFile(text string) ([]pbs.Share, error) {
	var entries []pbs.Share
	var lines []int
	for number, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		entry, err := ParseShare(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number+1, err)
		}
		entries, lines = append(entries, entry), append(lines, number+1)
	}
	tree, err := Arrange(entries)
	if fault, ok := errors.AsType[entryError](err); ok {
		err = fmt.Errorf("line %d: %w", lines[fault.index], err)
	}
	return tree, err
}
