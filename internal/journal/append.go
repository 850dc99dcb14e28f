package journal

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/wait"
)

// ErrFull means that the lane, the owner's share of it, or Redis has no room.
var ErrFull = errors.New("the journal is full")

const (
	// maxLate is how often an append may miss its deadline. The first miss may only show how the clocks differ.
	maxLate = 3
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

// Append returns nil once e is stored as durably as the terms ask. Any other
// error than ErrFull matches redisio.ErrUnavailable or is Redis's own. The
// entry may then have reached Redis, and is withdrawn.
func (j *Journal) Append(e Entry, terms Terms) error {
	a := attempt{id: e.ID, lane: e.Lane, token: rand.Text()[:16], dueAtOnce: e.Delay+j.cfg.Every == 0}
	key, info := digest(e.Key), j.serverInfo()
	needed, err := require(info, terms.Durability)
	if err == nil {
		err = j.store(&a, key, e, terms, info)
	}
	if err == nil {
		err = j.confirmStored(e.ID, needed)
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	l := j.lane(e.Lane)
	if err != nil {
		l.refused++
		if a.sent {
			a.withdrawAt = time.Now()
			j.queueVerdict(a)
		}
		if a.sent && needed.Replicas > 0 {
			a.withdrawAt = a.withdrawAt.Add(withdrawAgainAfter)
			j.queueVerdict(a)
		}
		return err
	}
	l.stored++
	j.marked[bucketOf(key)], j.lastBacklog = time.Now(), time.Now()
	l.seen.addOwn(a)
	j.queueVerdict(a)
	return nil
}

// store repeats a call that got no reply, which the entry's ID makes safe, for as long as this may be a hiccup.
func (j *Journal) store(a *attempt, key string, e Entry, terms Terms, info redisio.ServerInfo) error {
	if nearlyFull(info) {
		return ErrFull
	}
	owner := ""
	if e.Owner != "" {
		owner = digest(e.Owner)[:16]
	}
	j.mu.Lock()
	hopeful := time.Since(j.view.at) < hiccup
	j.mu.Unlock()
	bounds := []any{terms.Max, max(min(int64(terms.Max), 1<<40)*bytesPerEntry, minLaneBytes), entryBudget(info)}
	for _, key := range j.sharingMemory(info) {
		bounds = append(bounds, key)
	}

	for began, late := time.Now(), 0; ; {
		sentBefore, now := a.sent, time.Now().UnixMicro()
		a.sent = a.sent || j.reachable()
		// A Redis that hangs must not run the call once it thaws: this instance may be gone by then.
		deadline := now + j.skew.Load() + (hiccup / 2).Microseconds()
		r, err := array(j.run(appendScript, append([]any{
			key, e.Data, a.token, deadline, e.ID, e.Lane, owner, len(e.Data) + entryOverhead,
			max(terms.KeepFor.Milliseconds(), 1), e.Delay.Milliseconds(), j.cfg.Every.Milliseconds(),
		}, bounds...)...))
		if err != nil {
			if !unavailable(err) || !hopeful || time.Since(began) > hiccup/2 || !wait.Sleep(j.stopping, hiccup/40) {
				return err
			}
			continue
		}
		j.skew.Store(r.number(1) - now)
		switch r.text(0) {
		case "stored":
			a.at, a.number, a.held = r.number(1), r.number(2), r.number(3)
			return nil
		case "full":
			a.sent = sentBefore
			return ErrFull
		}
		late++
		if late == maxLate {
			return fmt.Errorf("%w: it is too slow to store an entry", redisio.ErrUnavailable)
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
