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
	// readPage shrinks while reads time out.
	readPage int
	loggedAt time.Time
	evidence

	stored, refused, applied uint64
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
	if l.record(succeeded); !succeeded {
		l.setback = time.Now()
	}
}

// startWorker adds one, if the lane has room for it. The caller holds j.mu.
//
// A poll adds a worker, each success adds another, and a worker leaves when it
// finds nothing due or the backend in trouble. So a backend that is down sees a
// few calls a second, and one that is back sees them grow.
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
		j.stopping.Err() == nil && l.workers <= l.maxWorkers
	if !more {
		if l.workers--; job == nil && l.workers == 0 {
			j.pollSoon() // the backlog may have ended
		}
	} else if job.succeeded && job.keysInLane > l.workers {
		j.startWorker(l)
	}
	return more
}
