package idempotency

import (
	"hash/maphash"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// Others share the topic, and tell their notices by the start.
	topic     = "controls"
	ranNotice = "idempotency:ran "
	// maxHeard writes take about 5 MB.
	maxHeard = 200_000
)

// heard holds the writes that the fleet has run lately, without their answers:
// from maxHeard to twice as many. It keeps a retry from running again when Redis
// is away, or is back and has not been refilled yet.
type heard struct {
	mu sync.Mutex
	// Both map the hash of a record's name to when it expires, in milliseconds since 1970.
	newer, older map[uint64]int64
}

func notice(name string, left time.Duration) string {
	return ranNotice + name + " " + strconv.FormatInt(left.Milliseconds(), 10)
}

func (h *heard) hear(notice string) {
	rest, ours := strings.CutPrefix(notice, ranNotice)
	name, number, _ := strings.Cut(rest, " ")
	left, err := strconv.ParseInt(number, 10, 64)
	if !ours || err != nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.newer == nil || len(h.newer) == maxHeard {
		h.newer, h.older = map[uint64]int64{}, h.newer
	}
	h.newer[maphash.String(seed, name)] = time.Now().UnixMilli() + left
}

func (h *heard) has(name string) bool {
	id := maphash.String(seed, name)
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(h.newer[id], h.older[id]) > time.Now().UnixMilli()
}
