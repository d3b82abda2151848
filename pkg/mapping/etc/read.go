// Package etc reads and draws matrices of the expected time to compute each
// task on each machine.
package etc

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/peerbatch/peerbatch/pkg/mapping"
)

// mostTimes take 800 MB.
const mostTimes = 100_000_000

const headerForm = `the first line must give the numbers of tasks and machines, as in "512 16"`

// Read takes a line with the numbers of tasks and machines, and then each
// task's time on every machine in turn, as a row or on lines of their
// own. The text may be gzipped, # starts a comment, and inf forbids a pair.
func Read(file io.Reader) (*mapping.Problem, error) {
	buffered := bufio.NewReader(file)
	file = buffered
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, fmt.Errorf("the gzipped data is damaged: %w", err)
		}
		file = unzipped
	}
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, 1<<28)
	var m matrix
	for number := 1; lines.Scan() && lines.Err() == nil; number++ {
		text, _, _ := strings.Cut(lines.Text(), "#")
		if err := m.add(strings.Fields(text)); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	switch {
	case lines.Err() != nil:
		return nil, fmt.Errorf("cannot read to the end: %w", lines.Err())
	case m.tasks == 0:
		return nil, errors.New("the file is empty: " + headerForm)
	case len(m.times) < m.tasks*m.machines:
		return nil, fmt.Errorf("the file ends after %d times, but %d tasks on %d machines need %d", len(m.times), m.tasks, m.machines, m.tasks*m.machines)
	}
	p := &mapping.Problem{Ready: make([]float64, m.machines)}
	for task := range m.tasks {
		p.Times = append(p.Times, m.times[task*m.machines:(task+1)*m.machines])
	}
	return p, p.Check()
}

type matrix struct {
	tasks, machines int
	times           []float64
}

func (m *matrix) add(words []string) error {
	switch {
	case len(words) == 0:
		return nil
	case m.tasks == 0:
		return m.setSize(words)
	case len(words) != 1 && len(words) != m.machines:
		// Taking any layout would misread a table that has a row for each machine.
		return fmt.Errorf("%d values, for %d machines: give each line one time, or all the times of one task", len(words), m.machines)
	}
	for _, word := range words {
		time, err := strconv.ParseFloat(word, 64)
		switch {
		case err != nil || !(time >= 0):
			return fmt.Errorf("%.40q is no time: write numbers of 0 or more, such as 1234.5, between blanks, or inf where a machine cannot run a task", word)
		case len(m.times) == m.tasks*m.machines:
			return fmt.Errorf("more than the %d times of %d tasks on %d machines", len(m.times), m.tasks, m.machines)
		}
		m.times = append(m.times, math.Abs(time))
	}
	return nil
}

// setSize allows a third number, which the classic files have and nothing uses.
func (m *matrix) setSize(words []string) error {
	var numbers []int
	for _, word := range words {
		if number, err := strconv.Atoi(word); err == nil {
			numbers = append(numbers, number)
		}
	}
	if len(numbers) != len(words) || len(words) < 2 || len(words) > 3 || numbers[0] < 1 || numbers[1] < 1 {
		return fmt.Errorf("found %.40q, but %s", strings.Join(words, " "), headerForm)
	}
	if m.tasks, m.machines = numbers[0], numbers[1]; m.tasks > mostTimes/m.machines {
		return fmt.Errorf("%d tasks on %d machines are more than %d times: split the batch", m.tasks, m.machines, mostTimes)
	}
	return nil
}
