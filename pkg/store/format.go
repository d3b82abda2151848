package store

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/fxamacker/cbor/v2"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// formatVersion covers the state file, snapshots (which are copies of it) and
// log entries. Records are CBOR maps keyed by their json tags, so adding a
// field needs no new version; changing the meaning of one does.
const formatVersion = 1

// The buckets of the state file.
var (
	metaBucket     = []byte("meta")
	jobsBucket     = []byte("jobs")     // job key: unfinished job
	historyBucket  = []byte("history")  // job key: finished job
	endedBucket    = []byte("ended")    // end time and job key: nothing. Plain jobs and arrays only
	nodesBucket    = []byte("nodes")    // name: node
	contentsBucket = []byte("contents") // digest: script or environment
	usersBucket    = []byte("users")    // digest: number of jobs that use it
	receiptsBucket = []byte("receipts") // serial: receipt

	allBuckets = [][]byte{metaBucket, jobsBucket, historyBucket, endedBucket, nodesBucket, contentsBucket, usersBucket, receiptsBucket}
)

// The keys of metaBucket.
var (
	versionKey  = []byte("version")
	progressKey = []byte("progress")
	configKey   = []byte("config")
)

const jobKeyBytes = 12

func jobKey(id pbs.JobID) []byte {
	return binary.BigEndian.AppendUint32(numberKey(id.Seq), id.Part)
}

func keyedJob(key []byte) pbs.JobID {
	return pbs.JobID{Seq: binary.BigEndian.Uint64(key), Part: binary.BigEndian.Uint32(key[8:])}
}

func numberKey(n uint64) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 0, 8+jobKeyBytes), n)
}

// Paths and arguments need not be UTF-8, and lists are bounded where they enter.
var decoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: math.MaxInt32}.DecMode()

func decode[Record any](data []byte) (*Record, error) {
	record := new(Record)
	return record, decoding.Unmarshal(data, record)
}

func encodeCommand(command *state.Command) ([]byte, error) {
	data, err := cbor.Marshal(command)
	return append([]byte{formatVersion}, data...), err
}

func decodeCommand(entry []byte) (*state.Command, error) {
	if len(entry) == 0 || entry[0] != formatVersion {
		return nil, fmt.Errorf("it is not in format %d: run the release that wrote it, or a later one", formatVersion)
	}
	return decode[state.Command](entry[1:])
}
