package journal

import (
	"maps"
	"slices"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

const (
	idlePoll = 500 * time.Millisecond
	busyPoll = 200 * time.Millisecond
	// offerLasts is how long the fleet counts on an instance that has stopped polling.
	offerLasts = 3 * time.Second
	// offersKnownAfter is when every instance has seen a backlog and made its offers.
	offersKnownAfter = 3 * idlePoll
	// After an outage of Redis, claims wait this long, so that leases are
	// renewed, results recorded and doubtful entries withdrawn first.
	claimsResumeAfter = 500 * time.Millisecond
)

// view is what the last poll found. It is replaced, never changed.
type view struct {
	at      time.Time
	lanes   map[string]laneView
	offers  []string
	buckets string
	// waitingSince is when the current run of polls that found a backlog began.
	waitingSince time.Time
	failedAt     time.Time
}

type laneView struct {
	waiting, setAside int
	age               time.Duration
	due               bool
}

func (v view) waiting() bool { return !v.waitingSince.IsZero() }

func (v view) justRecovered() bool { return time.Since(v.failedAt) < claimsResumeAfter }

// mayBeOffered reports whether some instance has what need names, or has had no time to say so.
func (v view) mayBeOffered(need string) bool {
	return !v.waiting() || time.Since(v.waitingSince) < offersKnownAfter || slices.Contains(v.offers, need)
}

func (j *Journal) pollSoon() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

func (j *Journal) watch() {
	defer j.withdrawDoubtful()
	for warned := false; ; {
		pause, err := j.poll()
		if refused := err != nil && !unavailable(err); refused != warned { // outages are the link's to report
			if warned = refused; refused {
				j.log.Error("cannot read the journal", "journal", j.cfg.Name, "error", err)
			}
		}
		const soonest = 50 * time.Millisecond
		if !sleep(j.stopping, soonest) {
			return
		}
		select {
		case <-time.After(pause - soonest):
		case <-j.wake:
		case <-j.stopping.Done():
			return
		}
	}
}

// poll refreshes the view, and gives each lane with work that is due one more worker.
func (j *Journal) poll() (pause time.Duration, err error) {
	offers, began := j.cfg.Offers(), time.Now()
	found, err := j.fetch(offers)
	if err != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.view.failedAt = time.Now(); j.view.waiting() {
			j.view.waitingSince = time.Now()
		}
		return busyPoll / 2, err
	}
	j.inspectServer()
	limits := map[string]int{}
	for name := range found.lanes {
		limits[name] = j.cfg.Workers(name)
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	found.failedAt = j.view.failedAt
	if found.waiting() && j.view.waiting() {
		found.waitingSince = j.view.waitingSince
	}
	j.view = found
	maps.DeleteFunc(j.marked, func(_ int, at time.Time) bool { return at.Before(began) })
	for name, seen := range found.lanes {
		j.lane(name).maxWorkers = limits[name]
		if seen.due && !found.justRecovered() && (slices.Contains(offers, name) || !found.mayBeOffered(name)) {
			j.startWorker(j.lane(name))
		}
	}
	if found.waiting() {
		j.lastBacklog = time.Now()
		return busyPoll, nil
	}
	return idlePoll, nil
}

func (j *Journal) fetch(offers []string) (view, error) {
	if !j.withdrawDoubtful() {
		return view{}, redislink.ErrUnavailable
	}
	j.mu.Lock()
	wasEmpty := len(j.view.lanes) == 0
	j.mu.Unlock()
	found := view{at: time.Now(), lanes: map[string]laneView{}}
	if wasEmpty {
		if stored, err := j.do("exists", j.key("lanes")).Bool(); !stored {
			return found, err
		}
	}

	args := []any{offerLasts.Milliseconds()}
	for _, offer := range offers {
		args = append(args, offer)
	}
	r, err := array(j.run(pollScript, args...))
	for i := range r.array(0) {
		l := r.array(0).array(i)
		found.lanes[l.text(0)] = laneView{int(l.number(1)), int(l.number(2)), time.Duration(l.number(3)) * time.Millisecond, l.number(4) > 0}
		if l.number(1) > 0 {
			found.waitingSince = found.at
		}
	}
	for i := range r.array(1) {
		found.offers = append(found.offers, r.array(1).text(i))
	}
	found.buckets = r.text(2)
	return found, err
}

// Backlog is one lane. The first three figures are the fleet's, as last
// polled; the counts after them are this instance's, from its start.
type Backlog struct {
	Waiting  int
	SetAside int
	// Age is that of the oldest entry that waits.
	Age                      time.Duration
	Stored, Refused, Applied uint64
}

// Backlog makes no call to Redis.
func (j *Journal) Backlog(lane string) Backlog {
	j.mu.Lock()
	defer j.mu.Unlock()
	l, seen := j.lane(lane), j.view.lanes[lane]
	b := Backlog{Waiting: seen.waiting, SetAside: seen.setAside, Stored: l.stored, Refused: l.refused, Applied: l.applied}
	if seen.waiting > 0 {
		b.Age = seen.age + time.Since(j.view.at)
	}
	return b
}

// Holding names the lanes that had entries at the last poll.
func (j *Journal) Holding() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Collect(maps.Keys(j.view.lanes))
}
