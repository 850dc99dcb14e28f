package journal

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/wait"
)

const (
	idlePoll = 500 * time.Millisecond
	busyPoll = 200 * time.Millisecond
	// offerLasts is how long the fleet counts on an instance that has stopped polling.
	offerLasts = 3 * time.Second
	// offersKnownAfter is when every instance has seen a backlog and made its offers.
	offersKnownAfter = 3 * idlePoll
	// After an outage of Redis, claims wait this long, so that leases are
	// renewed, results recorded and refused entries withdrawn first.
	claimsResumeAfter = 500 * time.Millisecond
)

// view is what the last poll found.
type view struct {
	at      time.Time
	lanes   map[string]laneView
	offers  []string
	buckets string
	// waitingSince is when the current run of polls that found a backlog began.
	waitingSince time.Time
	failedAt     time.Time
	// moving says that the polls since have failed because a Cluster is moving the journal's slot.
	moving bool
}

type laneView struct {
	waiting, setAside int
	age               time.Duration
	due               bool
	// keys counts those whose first entry is of this lane.
	keys int
	sighting
}

func (v view) waiting() bool { return !v.waitingSince.IsZero() }

func (v view) justRecovered() bool { return time.Since(v.failedAt) < claimsResumeAfter }

// mayBeOffered reports whether some instance has what need names, or has had no time to say so.
func (v view) mayBeOffered(need string) bool {
	return !v.waiting() || time.Since(v.waitingSince) < offersKnownAfter || slices.Contains(v.offers, need)
}

func (j *Journal) pollSoon() { wait.Wake(j.wake) }

func (j *Journal) watch() {
	for warned := false; ; {
		pause, err := j.poll()
		if refused := err != nil && !unavailable(err); refused != warned { // outages are the link's to report
			if warned = refused; refused {
				j.log.Error("cannot read the journal", "journal", j.cfg.Name, "error", err)
			}
		}
		const soonest = 50 * time.Millisecond
		if !wait.Sleep(j.stopping, soonest) {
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
	offers, began, info := j.cfg.Offers(), time.Now(), j.serverInfo()
	j.logRefusals(info, offers)
	found, err := j.fetch(offers, info)
	if err != nil {
		j.pollFailed(err)
		return busyPoll / 2, err
	}
	if info.MaxMemory > 0 && found.waiting() {
		j.findNeighbours()
	} else {
		j.sharingMemory(info) // so that the others know of this journal before its first entry
	}
	limits, keys := map[string]int{}, 0
	for name, seen := range found.lanes {
		limits[name], keys = j.cfg.Workers(name), keys+seen.keys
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
		l := j.lane(name)
		j.see(l, seen.sighting)
		if keys == 0 {
			j.seeStranded(l, seen.waiting)
		}
		l.maxWorkers = limits[name]
		if seen.due && !found.justRecovered() && (slices.Contains(offers, name) || !found.mayBeOffered(name)) {
			j.startWorker(l)
		}
	}
	maps.DeleteFunc(j.view.lanes, func(_ string, seen laneView) bool { return seen.held == 0 })
	if found.waiting() {
		j.lastBacklog = time.Now()
		return busyPoll, nil
	}
	return idlePoll, nil
}

func (j *Journal) pollFailed(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.view.failedAt = time.Now()
	j.view.moving = strings.Contains(err.Error(), "TRYAGAIN")
	if j.view.waiting() {
		j.view.waitingSince = time.Now()
	}
}

func (j *Journal) fetch(offers []string, info redisio.ServerInfo) (view, error) {
	if info.At.IsZero() {
		return view{}, redisio.ErrUnavailable
	}
	j.mu.Lock()
	var watched []any
	for name, l := range j.lanes {
		if _, listed := j.view.lanes[name]; listed || l.seen.held > 0 {
			watched = append(watched, name)
		}
	}
	args := append([]any{offerLasts.Milliseconds(), j.witness.lastSend(), j.witness.unseenRestart(info), len(watched)}, watched...)
	j.mu.Unlock()
	found := view{at: time.Now(), lanes: map[string]laneView{}}
	if len(watched) == 0 {
		if stored, err := j.do("exists", j.key("lanes")).Bool(); !stored {
			return found, err
		}
	}

	for _, offer := range offers {
		args = append(args, offer)
	}
	r, err := array(j.run(pollScript, args...))
	for i := range r.array(0) {
		l := r.array(0).array(i)
		found.lanes[l.text(0)] = laneView{
			waiting: int(l.number(1)), setAside: int(l.number(2)), age: time.Duration(l.number(3)) * time.Millisecond,
			due: l.number(4) > 0, keys: int(l.number(5)), sighting: parseSighting(l.array(6)),
		}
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
