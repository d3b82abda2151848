package main

import (
	"fmt"
	"slices"
	"time"
)

// samples are sorted, and never empty.
type samples []time.Duration

// sample takes that many samples, after a tenth as many to warm up.
func sample(count int, take func() (time.Duration, error)) (samples, error) {
	warmUp := (count + 9) / 10
	var all samples
	for range warmUp + count {
		took, err := take()
		if err != nil {
			return nil, err
		}
		all = append(all, took)
	}
	kept := all[warmUp:]
	slices.Sort(kept)
	return kept, nil
}

func (s samples) median() time.Duration { return (s[(len(s)-1)/2] + s[len(s)/2]) / 2 }

// tail is the 99th percentile by nearest rank. Below 100 samples that is the
// maximum, and is called so.
func (s samples) tail() (name string, value time.Duration) {
	name = "99th percentile"
	if len(s) < 100 {
		name = fmt.Sprintf("worst of %d", len(s))
	}
	return name, s[len(s)-1-len(s)/100]
}
