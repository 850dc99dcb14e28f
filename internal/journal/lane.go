package journal

import "time"

// recently is how long a success or a setback steers a lane's workers.
const recently = time.Second

// lane is what this instance knows of one lane. Journal.mu guards it.
type lane struct {
	name                string
	workers, maxWorkers int
	// probing says that the last batch got nothing through, so the next has one key.
	probing bool
	// setback is when a call last failed or was put off.
	setback time.Time
	// provenAt is when a write last succeeded, unless one has failed since.
	provenAt time.Time
	// unreadyAt is when Config.Ready last held a write back.
	unreadyAt time.Time
	// readPage shrinks while reads time out.
	readPage int
	loggedAt time.Time
	evidence
	pace pace

	seen     sighting
	stranded int
	lostAt   time.Time

	stored, refused, applied, lost uint64
}

func (j *Journal) lane(name string) *lane {
	l := j.lanes[name]
	if l == nil {
		l = &lane{name: name, readPage: maxReadPage}
		j.lanes[name] = l
	}
	return l
}

// Observe tells the journal how a write of a lane went that did not pass through it.
func (j *Journal) Observe(lane string, succeeded bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	l := j.lane(lane)
	l.record(succeeded)
	if succeeded {
		l.provenAt = time.Now()
	} else {
		l.setback, l.provenAt = time.Now(), time.Time{}
	}
}

// startWorker adds one, if the lane has room for it. The caller holds j.mu.
//
// A poll adds a worker, each success adds another, and a worker leaves when it
// finds nothing due or the backend in trouble. So a backend that is down sees a
// few calls a second, and one that is back sees them grow, as far as pace allows.
func (j *Journal) startWorker(l *lane) {
	if l.workers >= l.maxWorkers || j.stopping.Err() != nil {
		return
	}
	l.workers++
	j.running.Go(func() {
		for j.work(l) {
		}
	})
}

// work does one job, and reports whether the worker goes on.
func (j *Journal) work(l *lane) (more bool) {
	job := j.claim(l)
	if job != nil {
		job.do()
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if job != nil && job.calls > 0 {
		l.probing = !job.succeeded
	}
	more = job != nil && !job.postponed && (!job.failed || time.Since(l.lastSuccess) < recently) &&
		j.stopping.Err() == nil && l.workers <= l.maxWorkers && !l.pace.tooMany(l.workers)
	if !more {
		l.workers--
		if job == nil && l.workers == 0 {
			j.pollSoon() // the backlog may have ended
		}
	} else if job.succeeded && job.keysInLane > l.workers && l.pace.roomForMore(l.workers) {
		j.startWorker(l)
	}
	return more
}
