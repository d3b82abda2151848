package workflow

// Ahead is how many tasks that cannot start yet are worth planning, given that
// the plan will be made again before they can.
const Ahead = 32

// Remaining is the time to allow for a running task. One that is late is taken
// to need the longer the later it is, so that nothing waits for it for ever.
func Remaining(expected, spent float64) float64 {
	return max(expected-spent, spent-expected, expected/20)
}

// PaysToWait reports whether a task should pass up a free machine, given when it
// would end there and on the busy one that it is planned for. A gain too small
// to be trusted is not worth an idle machine.
func PaysToWait(plannedEnd, freeEnd float64) bool { return plannedEnd < 0.9*freeEnd }
