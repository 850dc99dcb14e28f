package journal

import (
	"slices"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

const (
	// holdFor is how long a new entry waits for its verdict. It covers two waits for replicas.
	holdFor     = 2*confirmTimeout + 2*time.Second
	maxVerdicts = 10_000
	acceptPage  = 512
	// acceptEvery lets concurrent appends share a call.
	acceptEvery = 2 * time.Millisecond
	// withdrawAgainAfter is when a withdrawal is repeated, in case the first went to a master that was being replaced.
	withdrawAgainAfter = 2 * time.Second
)

// attempt is one call of Append. Its verdict tells Redis what its sender was told.
// Verdicts travel in the background, so that storing an entry takes one round trip.
type attempt struct {
	id, lane string
	// token tells it from other attempts to store the same entry.
	token     string
	dueAtOnce bool
	// sent says that it may have reached Redis.
	sent bool
	// number counts the entries of its lane up to it. It is 0 if the entry was there already.
	number int64
	// at is when Redis stored it, and held how many entries the lane then had.
	at, held int64
	// withdrawAt is zero if it was accepted.
	withdrawAt time.Time
}

// queueVerdict needs j.mu. A lost acceptance only delays its entry, so withdrawals have more room.
func (j *Journal) queueVerdict(a attempt) {
	if n := len(j.verdicts); n < maxVerdicts || n < 2*maxVerdicts && !a.withdrawAt.IsZero() {
		j.verdicts = append(j.verdicts, a)
	}
	wait.Wake(j.newVerdict)
}

func (j *Journal) keepSendingVerdicts() {
	defer func() { j.sendVerdicts(time.Now().Add(withdrawAgainAfter)) }()
	for wait.For(j.stopping, j.newVerdict) {
		pause := acceptEvery
		if !j.sendVerdicts(time.Now()) {
			pause = busyPoll / 4
			wait.Wake(j.newVerdict)
		}
		if !wait.Sleep(j.stopping, pause) {
			return
		}
	}
}

// sendVerdicts sends those that are due by a time, and reports whether none is left.
func (j *Journal) sendVerdicts(by time.Time) bool {
	j.mu.Lock()
	all := j.verdicts
	j.verdicts = nil
	j.mu.Unlock()

	var left []attempt
	accepted, reached := map[string][]attempt{}, true
	for _, a := range all {
		switch {
		case a.withdrawAt.IsZero():
			accepted[a.lane] = append(accepted[a.lane], a)
		case !reached || a.withdrawAt.After(by):
			left = append(left, a)
		case unavailable(j.run(withdrawScript, a.id, a.token, j.cfg.Every.Milliseconds()).Err()):
			left, reached = append(left, a), false
		}
	}
	for _, attempts := range accepted {
		for page := range slices.Chunk(attempts, acceptPage) {
			if !reached || unavailable(j.accept(page)) {
				left, reached = append(left, page...), false
			}
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.verdicts = append(j.verdicts, left...)
	return len(left) == 0
}

// accept takes attempts of one lane.
func (j *Journal) accept(attempts []attempt) error {
	var highest int64
	var ids []any
	dueAtOnce := false
	for _, a := range attempts {
		highest, ids, dueAtOnce = max(highest, a.number), append(ids, a.id), dueAtOnce || a.dueAtOnce
	}
	r, err := array(j.run(acceptScript, append([]any{attempts[0].lane, highest}, ids...)...))
	if err != nil {
		return err
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	l := j.lane(attempts[0].lane)
	j.see(l, parseSighting(r))
	if !j.view.waiting() {
		j.pollSoon()
	}
	if dueAtOnce && l.workers == 0 && time.Since(l.setback) > recently && !j.view.justRecovered() {
		j.startWorker(l)
	}
	return nil
}
