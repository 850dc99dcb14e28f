package admit

import "sync"

const (
	// minTransfers is how many calls may wait for slow clients at one backend, without a slot.
	minTransfers = 1024
	// One caller gets this part of them, and never fewer than the backend has slots.
	transferShares = 4
)

// transfers counts the calls that have given up their slot to wait for a slow client.
type transfers struct {
	mu       sync.Mutex
	total    int
	byCaller map[string]int
}

func (t *transfers) enter(caller string, slots int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	each := max(minTransfers/transferShares, slots)
	if t.total/transferShares >= each || caller != "" && t.byCaller[caller] >= each {
		return false
	}
	if t.byCaller == nil {
		t.byCaller = map[string]int{}
	}
	t.total++
	t.byCaller[caller]++
	return true
}

func (t *transfers) leave(caller string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total--
	t.byCaller[caller]--
	if t.byCaller[caller] == 0 {
		delete(t.byCaller, caller)
	}
}
