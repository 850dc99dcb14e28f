package journal

import "time"

// An entry that cannot be repeated is spent by its first failure. So a lane
// sends them freely only just after one of its writes has succeeded. At other
// times it risks one for the whole fleet, when Config.Ready says so. After each
// failure in a row the next waits twice as long: 1, 2, 4, 8, 16 and then 30 s.
// An outage of an hour with no sign of life costs about 120 writes.
const (
	provenFor    = 5 * time.Second
	minRiskPause = time.Second
	maxRiskPause = 30 * time.Second
	// riskLasts is how long others wait for the result of a risked write.
	riskLasts = 10 * time.Second
	// sendGrace is how long after its lease a sender may still record its result.
	sendGrace = 2 * time.Second
)

// send is what Redis has recorded of a job's call before it was made.
type send struct {
	// at is the time of that record, in microseconds. It is 0 if there is none.
	at int64
	// onceID names the entry if it cannot be repeated.
	onceID string
	// risked says that the job has the lane's turn to risk a write, after so many failed.
	risked       bool
	failedBefore int
	durability   Durability
}

// begin reports whether the runs may be sent. It first records the send of
// those that would do harm if Redis forgot it: an entry that cannot be repeated
// would be sent again, and a merged run would come back longer, under another ID.
func (b *job) begin(runs []*claimed) bool {
	first, riskFor := runs[0], time.Duration(0)
	switch {
	case first.once:
		b.send.onceID = first.run[0].ID
		if !b.proven() {
			if !b.ready() {
				return false
			}
			riskFor = riskLasts
		}
	case !b.cfg.Merged:
		return true
	}

	r, err := array(b.run(beginScript, b.lane.name, b.token, first.key, b.send.onceID, riskFor.Milliseconds()))
	if err != nil || len(r) == 0 {
		return false
	}
	b.send.at, b.send.risked, b.send.failedBefore = r.number(0), riskFor > 0, int(r.number(1))

	// With no replica left there is none to fail over to, so the backlog drains without.
	b.send.durability = Durability{Replicas: b.serverInfo().RecentReplicas, AOF: b.cfg.Terms(b.lane.name).AOF}
	if !needsWait(b.send.durability) {
		return true
	}
	if b.awaitDurable(b.send.durability) != nil {
		return false
	}
	held, _ := b.renew() // a server that never heard of the claim does not hold its lease
	return held
}

func (b *job) ready() bool {
	if b.cfg.Ready == nil || b.cfg.Ready(b.lane.name) {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lane.unreadyAt = time.Now()
	return false
}

func (b *job) proven() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Since(b.lane.provenAt) < provenFor
}

// witnessed runs calls, and keeps this instance's knowledge of the latest send up to date.
func (b *job) witnessed(calls func()) {
	if b.send.at == 0 {
		calls()
		return
	}
	b.mu.Lock()
	b.witness.sending++
	b.witness.begun = max(b.witness.begun, b.send.at)
	b.mu.Unlock()
	b.mustFinish.Store(b.send.onceID != "")

	calls()

	b.mu.Lock()
	defer b.mu.Unlock()
	b.witness.sending--
	b.witness.sent = max(b.witness.sent, b.sentAt())
}

// sentAt is the time of the job's send, if that reached the backend, and otherwise 0.
func (b *job) sentAt() int64 {
	if !b.reached {
		return 0
	}
	return b.send.at
}

// nextRisk returns how many risked writes have now failed in a row, and how
// long the next must wait. known is false if the job has no news of that.
func (b *job) nextRisk() (failed int, pause time.Duration, known bool) {
	switch s := b.send; {
	case s.onceID != "" && b.reached && !b.failed:
		return 0, 0, true
	case !s.risked:
		return 0, 0, false
	case b.failed:
		return s.failedBefore + 1, min(minRiskPause<<min(s.failedBefore, 10), maxRiskPause), true
	default:
		return s.failedBefore, 0, true
	}
}
