package journal

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

// The file is lines of "CHECKSUM TEXT", then zeros. The first TEXT is
// "peerbatch-journal VERSION NAME". Each later one is "KEY VALUE", or "KEY "
// for a deletion.
const (
	magic          = "peerbatch-journal"
	version        = "1"
	checksumDigits = 8
)

func frame(text []byte) []byte {
	line := make([]byte, 0, checksumDigits+len(text)+2)
	return fmt.Appendf(line, "%08x %s\n", crc32.ChecksumIEEE(text), text)
}

func unframe(line []byte) (text []byte, ok bool) {
	if len(line) < checksumDigits+2 {
		return nil, false
	}
	text = line[checksumDigits+1 : len(line)-1]
	return text, bytes.Equal(frame(text), line)
}

func headerLine(name string) []byte { return frame([]byte(magic + " " + version + " " + name)) }

func entryLine(key uint64, value []byte) []byte {
	return frame(append(append(strconv.AppendUint(nil, key, 10), ' '), value...))
}

// parse reads what a file holds. Only the last line can be torn by a crash
// after a sync. Any other damage may have taken an entry that was relied on,
// so the name is then empty.
func parse(content []byte) (name string, entries map[uint64][]byte, err error) {
	entries = map[uint64][]byte{}
	torn := false
	for line := range bytes.Lines(bytes.TrimRight(content, "\x00")) {
		if torn {
			name = ""
		}
		text, ok := unframe(line)
		if !ok {
			torn = true
			continue
		}
		first, rest, _ := bytes.Cut(text, []byte(" "))
		key, keyErr := strconv.ParseUint(string(first), 10, 64)
		switch {
		case string(first) == magic:
			var found string
			if found, name, _ = strings.Cut(string(rest), " "); found != version {
				return "", nil, fmt.Errorf("it has format %s, but this program reads format %s: run the version that wrote it", found, version)
			}
		case keyErr != nil:
			torn = true
		case len(rest) == 0:
			delete(entries, key)
		default:
			entries[key] = bytes.Clone(rest)
		}
	}
	return name, entries, nil
}
