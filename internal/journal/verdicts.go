package journal

import (
	"slices"
	"time"
)

// A verdict tells Redis what the sender of an entry was told. Verdicts travel
// in the background, so that storing an entry takes one round trip.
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

// attempt is one call of Append.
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
}

type withdrawal struct {
	attempt
	notBefore time.Time
}

// verdicts are those that Redis has yet to hear. Journal.mu guards them.
type verdicts struct {
	accepted  []attempt
	withdrawn []withdrawal
}

// acceptLater needs j.mu.
func (j *Journal) acceptLater(a attempt) {
	if len(j.verdicts.accepted) < maxVerdicts {
		j.verdicts.accepted = append(j.verdicts.accepted, a)
	}
	signal(j.accept)
}

// withdrawLater needs j.mu.
func (j *Journal) withdrawLater(a attempt, replicated bool) {
	v := &j.verdicts
	if len(v.withdrawn) >= maxVerdicts {
		return
	}
	v.withdrawn = append(v.withdrawn, withdrawal{attempt: a})
	if replicated {
		v.withdrawn = append(v.withdrawn, withdrawal{a, time.Now().Add(withdrawAgainAfter)})
	}
	j.pollSoon()
}

func (j *Journal) keepAccepting() {
	defer j.sendAccepted()
	for {
		select {
		case <-j.accept:
		case <-j.stopping.Done():
			return
		}
		pause := acceptEvery
		if !j.sendAccepted() {
			pause = busyPoll / 4
			signal(j.accept)
		}
		if !sleep(j.stopping, pause) {
			return
		}
	}
}

// sendAccepted reports whether Redis took all that had been accepted.
func (j *Journal) sendAccepted() bool {
	j.mu.Lock()
	accepted := j.verdicts.accepted
	j.verdicts.accepted = nil
	j.mu.Unlock()
	byLane := map[string][]attempt{}
	for _, a := range accepted {
		byLane[a.lane] = append(byLane[a.lane], a)
	}

	var left []attempt
	for _, attempts := range byLane {
		for page := range slices.Chunk(attempts, acceptPage) {
			if len(left) > 0 || unavailable(j.acceptAll(page)) {
				left = append(left, page...)
			}
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.verdicts.accepted = append(j.verdicts.accepted, left...)
	return len(left) == 0
}

// acceptAll takes attempts of one lane.
func (j *Journal) acceptAll(attempts []attempt) error {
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

// sendWithdrawn sends the withdrawals that are due by a time, and reports whether Redis took them all.
func (j *Journal) sendWithdrawn(by time.Time) (reached bool) {
	j.mu.Lock()
	all := j.verdicts.withdrawn
	j.verdicts.withdrawn = nil
	j.mu.Unlock()

	reached = true
	left := slices.DeleteFunc(all, func(w withdrawal) bool {
		if !reached || w.notBefore.After(by) {
			return false
		}
		reached = !unavailable(j.run(withdrawScript, w.id, w.token, j.cfg.Every.Milliseconds()).Err())
		return reached
	})
	j.mu.Lock()
	defer j.mu.Unlock()
	j.verdicts.withdrawn = append(j.verdicts.withdrawn, left...)
	return reached
}
