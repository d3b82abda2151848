package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/fxamacker/cbor/v2"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// formatVersion covers the state file, snapshots (which are copies of it) and
// log entries. Records are CBOR maps keyed by their json tags, so adding a
// field needs no new version; changing the meaning of one does. Each record and
// entry ends in a checksum, since bbolt has none for its pages.
const formatVersion = 1

// The buckets of the state file.
var (
	metaBucket     = []byte("meta")
	jobsBucket     = []byte("jobs")     // job key: unfinished job
	historyBucket  = []byte("history")  // job key: finished job
	endedBucket    = []byte("ended")    // end time and job key: nothing. Plain jobs and arrays only
	nodesBucket    = []byte("nodes")    // name: node
	membersBucket  = []byte("members")  // name: a node's membership
	contentsBucket = []byte("contents") // digest: script or environment
	usersBucket    = []byte("users")    // digest: number of jobs that use it
	receiptsBucket = []byte("receipts") // serial: receipt

	allBuckets = [][]byte{metaBucket, jobsBucket, historyBucket, endedBucket, nodesBucket, membersBucket, contentsBucket, usersBucket, receiptsBucket}
)

// The keys of metaBucket.
var (
	versionKey  = []byte("version")
	progressKey = []byte("progress")
	configKey   = []byte("config")
	rosterKey   = []byte("roster")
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

var checksums = crc32.MakeTable(crc32.Castagnoli)

func seal(data []byte) []byte {
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, checksums))
}

func unseal(sealed []byte) ([]byte, error) {
	end := len(sealed) - crc32.Size
	if end <= 0 || crc32.Checksum(sealed[:end], checksums) != binary.BigEndian.Uint32(sealed[end:]) {
		return nil, errors.New("a checksum does not match")
	}
	return sealed[:end], nil
}

// Paths and arguments need not be UTF-8, and lists are bounded where they
// enter. A field that is unknown is an error: passing over it would diverge.
var decoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: math.MaxInt32, ExtraReturnErrors: cbor.ExtraDecErrorUnknownField}.DecMode()

func unmarshal[Record any](data []byte) (*Record, error) {
	record := new(Record)
	if err := decoding.Unmarshal(data, record); err != nil {
		return nil, tooNew("it cannot be read (%v)", err)
	}
	return record, nil
}

func tooNew(format string, args ...any) error {
	return unharmed{fmt.Errorf(format+": run the release that wrote it, or a later one", args...)}
}

func decode[Record any](sealed []byte) (*Record, error) {
	data, err := unseal(sealed)
	if err != nil {
		return nil, err
	}
	return unmarshal[Record](data)
}

func encodeCommand(command *state.Command) ([]byte, error) {
	data, err := cbor.Marshal(command)
	return seal(append(append(make([]byte, 0, 1+len(data)+crc32.Size), formatVersion), data...)), err
}

func decodeCommand(entry []byte) (*state.Command, error) {
	data, err := unseal(entry)
	if err != nil {
		return nil, err
	}
	if data[0] != formatVersion {
		return nil, tooNew("it has format %d, and this release reads format %d", data[0], formatVersion)
	}
	return unmarshal[state.Command](data[1:])
}
