package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/peerbatch/peerbatch/pkg/conf"
)

const (
	knownFile    = "servers.json"
	knownVersion = 1
)

// Known is what a node has learnt about its cluster's servers.
type Known struct {
	Version int `json:"version"`
	// Epoch keeps the node from going back to servers that a restore has replaced.
	Epoch   uint64   `json:"epoch"`
	Servers []string `json:"servers"`
}

// LoadKnown reads what a node has saved, if anything.
func LoadKnown(dir string) (known Known, err error) {
	path := filepath.Join(dir, knownFile)
	saved, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return known, nil
	} else if err != nil {
		return known, err
	}
	if err := json.Unmarshal(saved, &known); err != nil || known.Version != knownVersion {
		return known, fmt.Errorf("%s is not in format %d: remove it, and the node learns its servers again", path, knownVersion)
	}
	return known, nil
}

// Save puts it in a node's folder.
func (k Known) Save(dir string) error {
	k.Version = knownVersion
	encoded, err := json.Marshal(k)
	if err != nil {
		return err
	}
	return conf.Publish(filepath.Join(dir, knownFile), string(encoded)+"\n")
}
