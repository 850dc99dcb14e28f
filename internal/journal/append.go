package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// ErrFull means that the lane, or the owner's share of it, has no room.
var ErrFull = errors.New("the journal is full")

const (
	maxDoubtful = 10_000
	// entryOverhead is about what Redis spends on an entry besides its data.
	entryOverhead = 600
	// A lane holds this many bytes for each entry of its Max, and at least minLaneBytes.
	bytesPerEntry = 4 << 10
	minLaneBytes  = 32 << 20
	buckets       = 16384 // as in lua/prelude.lua
)

// Entry is one write to store.
type Entry struct {
	// ID names the entry, with no spaces. One that the journal knows is not stored again.
	ID string
	// Repeatable says that others may append the same ID, so it is never withdrawn.
	Repeatable bool
	// Lane has no line break in it.
	Lane string
	Key  string
	// Owner, if not empty, cannot take all the room in the lane.
	Owner string
	Data  []byte
	// Delay holds back its first replay, if it is first in its key's queue.
	Delay time.Duration
}

// Terms are the conditions on which a lane takes an entry.
type Terms struct {
	// Max bounds the lane's entries, waiting and set aside together.
	Max int
	// KeepFor is how long an entry may wait, and then how long its receipt lasts.
	KeepFor time.Duration
	Durability
}

// Append returns nil once e is stored. After any other error than ErrFull the
// entry may have reached Redis; it is then withdrawn, unless its replay begins first.
func (j *Journal) Append(e Entry, terms Terms) error {
	key := digest(e.Key)
	sent, err := j.store(key, e, terms)
	if err == nil {
		err = j.confirm(e.ID, terms.Durability)
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	l := j.lane(e.Lane)
	if err != nil {
		l.refused++
		if sent && !e.Repeatable && len(j.doubtful) < maxDoubtful {
			j.doubtful = append(j.doubtful, e.ID)
			j.pollSoon()
		}
		return err
	}
	l.stored++
	j.marked[bucketOf(key)], j.lastBacklog = time.Now(), time.Now()
	if !j.view.waiting() {
		j.pollSoon()
	}
	if e.Delay+j.cfg.Every == 0 && l.workers == 0 && time.Since(l.setback) > recently && !j.view.justRecovered() {
		j.startWorker(l)
	}
	return nil
}

// store repeats a call that got no reply, which the entry's ID makes safe, for
// as long as this may be a hiccup. sent says that the entry may be in Redis.
func (j *Journal) store(key string, e Entry, terms Terms) (sent bool, err error) {
	owner := ""
	if e.Owner != "" {
		owner = digest(e.Owner)[:16]
	}
	j.mu.Lock()
	maxTotal := j.server.maxMemory / 2 // a Redis that is full takes no commands, not even those that would empty it
	hopeful := time.Since(j.view.at) < hiccup
	j.mu.Unlock()
	for began := time.Now(); ; {
		sent = sent || j.reachable()
		outcome, err := j.run(appendScript, key, e.Data, e.ID, e.Lane, owner, len(e.Data)+entryOverhead, max(terms.KeepFor.Milliseconds(), 1),
			e.Delay.Milliseconds(), j.cfg.Every.Milliseconds(), terms.Max, max(min(int64(terms.Max), 1<<40)*bytesPerEntry, minLaneBytes), maxTotal).Text()
		switch {
		case outcome == "stored":
			return true, nil
		case outcome == "full":
			return false, ErrFull
		case err == nil:
			return false, fmt.Errorf("the entry was %s", outcome)
		case !unavailable(err) || !hopeful || time.Since(began) > hiccup/2 || !sleep(j.stopping, hiccup/40):
			return sent, err
		}
	}
}

// withdrawDoubtful reports whether none is left.
func (j *Journal) withdrawDoubtful() bool {
	for {
		j.mu.Lock()
		next := slices.Clone(j.doubtful[:min(len(j.doubtful), 64)])
		j.mu.Unlock()
		if len(next) == 0 {
			return true
		}
		for _, id := range next {
			if unavailable(j.run(withdrawScript, id, j.cfg.Every.Milliseconds()).Err()) {
				return false
			}
			j.mu.Lock()
			j.doubtful = j.doubtful[1:]
			j.mu.Unlock()
		}
	}
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}

func bucketOf(digest string) int {
	n, _ := strconv.ParseUint(digest[:4], 16, 16)
	return int(n) % buckets
}
