package faults

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"
	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// collect lets the work finish, and completes the history. Work that does not
// finish is for the checker to name, so it carries on after an error.
func (c *cluster) collect() (*history, error) {
	idleErr := c.drain()
	var h history
	c.note(func(past *history) { h = *past })
	h.Exits = append(slices.Clone(h.Exits), c.crashes()...)
	log, logErr := os.ReadFile(c.witnessLog())
	var runsErr, jobsErr, nodesErr, serversErr error
	h.Runs, runsErr = parseRuns(string(log))
	h.Jobs, jobsErr = c.listJobs()
	h.Nodes, nodesErr = c.listNodes()
	h.Servers, serversErr = c.readServers()
	return &h, errors.Join(idleErr, logErr, runsErr, jobsErr, nodesErr, serversErr)
}

// drain waits for as long as jobs go on finishing, since a slow machine is left
// with a long backlog.
func (c *cluster) drain() error {
	for left, idle := math.MaxInt, false; !idle; {
		err := c.await("another job has finished or, after the last, every host is back", func() bool {
			status, err := c.status()
			if idle = err == nil && status.whole() && status.Jobs == 0; err == nil && status.Jobs < left {
				left = status.Jobs
				return true
			}
			return idle
		})
		if err != nil {
			return err
		}
	}
	return nil
}

var crashed = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE)|http: panic`).Match

func (c *cluster) crashes() (exits []exit) {
	search := func(h *host, program, path string) {
		if log, _ := os.ReadFile(path); crashed(log) { // a host lacks the logs of others' programs
			exits = append(exits, exit{Host: h.name, Program: program, Crash: true})
		}
	}
	for _, h := range slices.Concat(c.servers, c.nodes, []*host{c.login}) {
		search(h, "the supervisor", filepath.Join(h.dir, "supervisor.log"))
		for _, program := range []string{"pbsserver", "pbssched", "pbsmom"} {
			search(h, program, h.logPath(program))
		}
	}
	return exits
}

func (c *cluster) listJobs() (map[string]record, error) {
	var listing struct {
		Jobs map[string]struct {
			Name     string `json:"Job_Name"`
			State    string `json:"job_state"`
			Host     string `json:"exec_host"`
			Comment  string `json:"comment"`
			Status   *int   `json:"Exit_status"`
			RunCount int    `json:"run_count"`
			Started  string `json:"stime"`
			Ended    string `json:"obittime"`
		}
	}
	err := c.login.decode(&listing, "qstat", "-xft", "-F", "json")
	jobs := map[string]record{}
	for id, job := range listing.Jobs {
		node, _, _ := strings.Cut(job.Host, "/")
		node, site, _ := strings.Cut(node, "@")
		// A job that never ran has no times.
		from, _ := time.Parse(time.ANSIC, job.Started)
		to, _ := time.Parse(time.ANSIC, job.Ended)
		jobs[id] = record{
			Name: job.Name, State: job.State, Node: node, Site: site, Comment: job.Comment, Status: job.Status, RunCount: job.RunCount,
			span: span{from, to.Add(time.Second)},
		}
	}
	return jobs, err
}

func (c *cluster) listNodes() (nodes []nodeState, err error) {
	var listing struct {
		Nodes map[string]struct {
			State    string
			Assigned struct{ NCPUs int } `json:"resources_assigned"`
		}
	}
	err = c.login.decode(&listing, "pbsnodes", "-a", "-F", "json")
	for name, node := range listing.Nodes {
		nodes = append(nodes, nodeState{Name: name, State: node.State, CPUs: nodeCPUs, Booked: node.Assigned.NCPUs})
	}
	return nodes, err
}

// readServers copies the state files at a moment when all hold the same log.
func (c *cluster) readServers() (servers []serverState, err error) {
	timeout := c.await("the servers have stored the same entries", func() bool {
		before := c.commonIndex()
		if before == 0 {
			return false
		}
		servers, err = nil, nil
		for _, h := range c.servers {
			records, recordsErr := h.readState()
			ends, endsErr := h.countEnds()
			servers, err = append(servers, serverState{Name: h.name, Cluster: c.name, Records: records, Ends: ends}), errors.Join(err, recordsErr, endsErr)
		}
		return c.commonIndex() == before
	})
	return servers, errors.Join(timeout, err)
}

// commonIndex is the entry that every server has applied and stored last, or 0.
func (c *cluster) commonIndex() (index uint64) {
	ctx, cancel := context.WithTimeout(c.open, patience)
	defer cancel()
	for _, h := range c.servers {
		status, err := (&api.Client{Conf: api.Conf{Socket: h.socket()}}).Self(ctx)
		if err != nil || status.Stored != status.Applied || index != 0 && status.Stored != index {
			return 0
		}
		index = status.Stored
	}
	return index
}

func (h *host) readState() (map[string]string, error) {
	// The server holds the lock on the original.
	content, err := os.ReadFile(filepath.Join(h.dir, "data", "state.db"))
	if err := errors.Join(err, os.WriteFile(h.dir+".db", content, 0o600)); err != nil {
		return nil, err
	}
	file, err := bbolt.Open(h.dir+".db", 0, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer file.Close()
	records := map[string]string{}
	return records, file.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(key, value []byte) (err error) {
				if string(name) == "meta" && string(key) == "progress" {
					value, err = sharedProgress(value)
				}
				records[fmt.Sprintf("%s %q", name, key)] = fmt.Sprintf("%.8x", sha256.Sum256(value))
				return err
			})
		})
	})
}

// sharedProgress leaves out the place in the server's own accounting log.
func sharedProgress(sealed []byte) ([]byte, error) {
	var progress struct {
		Applied     uint64
		Counters    state.Counters
		Jobs, Nodes int
	}
	err := cbor.Unmarshal(sealed[:len(sealed)-crc32.Size], &progress)
	return fmt.Append(nil, progress), err
}

var endRecord = regexp.MustCompile(`(?m)^[^;\n]*;E;([^;]*);`)

func (h *host) countEnds() (map[string]int, error) {
	folder := filepath.Join(h.dir, "accounting")
	days, err := os.ReadDir(folder)
	ends := map[string]int{}
	for _, day := range days {
		log, readErr := os.ReadFile(filepath.Join(folder, day.Name()))
		err = errors.Join(err, readErr)
		for _, match := range endRecord.FindAllSubmatch(log, -1) {
			ends[string(match[1])]++
		}
	}
	return ends, err
}
