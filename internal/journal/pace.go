package journal

import "time"

// safeWorkers is how many calls at once any backend is expected to take.
const safeWorkers = 16

// pace lets a lane's workers grow past safeWorkers while calls stay quick.
//
// No fixed number suits every backend. 200 keys that each write once a second,
// for 200 ms, need over 40 workers, or their backlog never ends. A database with
// a pool of 10 would time out under 1,000. So calls are timed with few workers
// and with many: workers grow by a quarter in each round of calls, stop when
// calls take half as long again, and leave when they take twice as long.
type pace struct {
	withFew, withMany average
	successes         int
}

func (p *pace) record(took time.Duration, workers int) {
	p.successes++
	if workers <= safeWorkers {
		p.withFew.add(took)
		p.withMany = p.withFew
	} else {
		p.withMany.add(took)
	}
}

// jitter is a difference between calls that says nothing of the backend.
const jitter = 5 * time.Millisecond

func (p *pace) roomForMore(workers int) bool {
	return workers < safeWorkers || p.successes%4 == 0 && p.withMany.mean <= p.withFew.mean*3/2+jitter
}

func (p *pace) tooMany(workers int) bool {
	return workers > safeWorkers && p.withMany.mean > 2*p.withFew.mean+jitter
}

// average is that of the last 32 values or so.
type average struct {
	mean  time.Duration
	count int
}

func (a *average) add(d time.Duration) {
	a.count = min(a.count+1, 32)
	a.mean += (d - a.mean) / time.Duration(a.count)
}
