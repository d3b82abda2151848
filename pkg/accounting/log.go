// Package accounting writes PBS's accounting log: a file for each day, with a
// line for each event in a job's life.
package accounting

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Position is the end of the last record written.
type Position struct {
	// Day is the file's name, YYYYMMDD.
	Day    string `json:"day,omitzero"`
	Offset int64  `json:"offset,omitzero"`
}

// Append puts the events' records on disk and returns the position after them.
//
// The caller saves that position with the state that the events led to. After
// a crash or an error it repeats the events since the saved position, in
// batches of any size, and records that reached the file are not written twice.
// Nothing in a file is ever overwritten.
func Append(dir, server string, events []pbs.Event, from Position) (Position, error) {
	at := from
	for len(events) > 0 {
		// Clocks get set back, but a report may already have read yesterday's file.
		if day := dayOf(events[0]); day > at.Day {
			at = Position{Day: day}
		}
		count := 1
		for count < len(events) && dayOf(events[count]) <= at.Day {
			count++
		}
		var err error
		if at.Offset, err = appendToDay(dir, server, events[:count], at); err != nil {
			return from, fmt.Errorf("writing the accounting log: %w", err)
		}
		events = events[count:]
	}
	return at, nil
}

func dayOf(event pbs.Event) string { return event.Time.Local().Format("20060102") }

func appendToDay(dir, server string, events []pbs.Event, at Position) (offset int64, err error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return 0, err
	}
	file, err := os.OpenFile(filepath.Join(dir, at.Day), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	day := dayFile{file: file, size: size, offset: at.Offset}
	var line []byte
	for _, event := range events {
		line = appendRecord(line[:0], server, event)
		if err := day.add(line); err != nil {
			return 0, err
		}
	}
	if _, err := file.Write(day.pending); err != nil {
		return 0, err
	}
	// Records that were found need this too: their writer may have died before it.
	if err := file.Sync(); err != nil {
		return 0, err
	}
	if at.Offset == 0 || size == 0 {
		err = syncDir(dir)
	}
	return day.offset + int64(len(day.pending)), err
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// dayFile follows records through a file until it reaches the end, and gathers
// the rest in pending.
type dayFile struct {
	file         *os.File
	size, offset int64
	pending      []byte
}

func (d *dayFile) add(record []byte) error {
	if d.offset == d.size {
		d.pending = append(d.pending, record...)
		return nil
	}
	held := make([]byte, len(record))
	n, err := d.file.ReadAt(held, d.offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	// A short read is the end of the file, where a crash may have torn the record.
	if n > 0 && bytes.HasPrefix(record, held[:n]) {
		d.offset, d.pending = d.offset+int64(n), append(d.pending, record[n:]...)
		return nil
	}
	return d.search(record)
}

// search deals with a file that was rotated or written by someone else.
// An earlier attempt may have put the record after the foreign text, so it
// looks for it, preferably beyond the position, before it appends.
func (d *dayFile) search(record []byte) error {
	lines := bufio.NewReader(io.NewSectionReader(d.file, 0, d.size))
	var end, found int64
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		end += int64(len(line))
		if bytes.Equal(line, record) && (found == 0 || end > d.offset) {
			found = end
		}
		switch {
		case found > d.offset || err != nil && found > 0:
			d.offset = found
		case err == nil:
			continue
		case bytes.HasPrefix(record, line):
			d.offset, d.pending = d.size, append(d.pending, record[len(line):]...)
		default:
			d.offset, d.pending = d.size, append(append(d.pending, '\n'), record...)
		}
		return nil
	}
}
