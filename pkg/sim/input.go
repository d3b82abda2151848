package sim

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLineBytes has room for the exec_vnode of a job on a million CPUs.
const maxLineBytes = 64 << 20

var gzipMagic = []byte{0x1f, 0x8b}

// eachLine calls read for each line of a text file, which may be gzipped, that
// is not blank. It puts the file and the line before any error.
func eachLine(path string, read func(line string) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	buffered := bufio.NewReader(file)
	var input io.Reader = buffered
	if start, _ := buffered.Peek(len(gzipMagic)); bytes.Equal(start, gzipMagic) {
		if input, err = gzip.NewReader(buffered); err != nil {
			return unreadable(path, 0, err)
		}
	}
	lines := bufio.NewScanner(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 64<<10), maxLineBytes)
	lines.Split(splitLines)
	number := 0
	for lines.Scan() {
		number++
		line := strings.TrimSpace(lines.Text())
		if line == "" {
			continue
		}
		// The scanner hands over the stump of a line at which reading failed.
		if err := read(line); err != nil && lines.Err() == nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	if err := lines.Err(); err != nil {
		return unreadable(path, number, err)
	}
	return nil
}

// splitLines ends a line at LF, CRLF or CR.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	advance, line, err = bufio.ScanLines(data, atEOF)
	searched := line
	if advance == 0 && len(data) > 0 {
		searched = data[:len(data)-1]
	}
	if end := bytes.IndexByte(searched, '\r'); end >= 0 {
		return end + 1, data[:end], nil
	}
	return advance, line, err
}

func unreadable(path string, lines int, err error) error {
	if _, ofFile := errors.AsType[*os.PathError](err); ofFile {
		return err
	}
	if errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("%s:%d: the line is longer than %d MiB, so this is no job log", path, lines+1, maxLineBytes>>20)
	}
	return fmt.Errorf("%s:%d: the file is cut short or damaged (%w): fetch or compress it again", path, max(lines, 1), err)
}
