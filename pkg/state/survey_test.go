package state_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func always[T any](T) bool { return true }

func TestADescriptorBlamesAResourceOnlyForWhatItAloneRulesOut(t *testing.T) {
	c := statetest.New(t, 4, 4, 4)
	c.Manage(pbs.Create, pbs.ResourceObject, "seats", "type=long", "flag=q")
	c.Manage(pbs.Set, pbs.QueueObject, "workq", "resources_available.seats=3")
	c.Manage(pbs.Set, pbs.NodeObject, "n3", "state=offline")
	startedJob(c, "-l ncpus=3", "-l seats=2")
	for _, request := range []string{
		"ncpus=4", "select=5:ncpus=1", // these fit
		"select=6:ncpus=1", "select=1:ncpus=5", "select=2:ncpus=2,place=scatter", "select=1:ncpus=2:host=n1", "select=5:ncpus=1,place=pack",
		"seats=2", "mem=17gb", "select=1:arch=vax",
	} {
		c.Submit(strings.Split("-l "+strings.ReplaceAll(request, ",", ",-l "), ",")...)
	}
	c.Submit("-l ncpus=6", "array_indices_submitted=1-10")
	c.Submit("-l ncpus=6", "Execution_Time=2000000000")
	var got []string
	for _, d := range c.Survey(always).Descriptors(always) {
		if d.Total > 0 {
			got = append(got, fmt.Sprintln(d.Name, d.Queue, d.Total, d.InUse, d.Available, d.Roomiest, d.Blocked, d.FirstBlocked))
		}
	}
	want := []string{
		"mem  51539607552 0 34359738368 [{n1 17179869184} {n2 17179869184}] 1 [{9.head 18253611008}]\n",
		"ncpus  12 3 5 [{n2 4} {n1 1}] 15 [{3.head 6} {4.head 5} {5.head 4} {6.head 2} {7.head 5} {11[].head 6}]\n",
		"seats workq 3 2 1 [] 1 [{8.head 2}]\n",
	}
	equal(t, "the descriptors", fmt.Sprint(got), fmt.Sprint(want))
}

func BenchmarkSurveyOfAMillionJobsOnTenThousandNodes(b *testing.B) {
	c := statetest.New(b, slices.Repeat([]int{32}, 10_000)...)
	var shapes []*pbs.Job
	for number := range 500 {
		shapes = append(shapes, c.Get(c.Submit(fmt.Sprintf("-l select=%d:ncpus=%d:mem=%dmb", 1+number%7, 1+number%40, 100*(1+number)))))
	}
	for number := range 1_000_000 {
		job := *shapes[number%len(shapes)]
		job.ID.Seq = uint64(1000 + number)
		c.Load(&state.Update{Jobs: []*pbs.Job{&job}})
	}
	b.Run("under the lock", func(b *testing.B) {
		for b.Loop() {
			c.Survey(always)
		}
	})
	b.Run("in all", func(b *testing.B) {
		for b.Loop() {
			c.Survey(always).Descriptors(always)
		}
	})
}
