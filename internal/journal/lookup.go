package journal

import (
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

// hiccup is how long Redis may be silent before a backlog's keys are judged without it.
const hiccup = time.Second

// HasBacklog reports whether entries of key are waiting. Without Redis it
// goes by what it last knew, and then may say so of a key that has none.
func (j *Journal) HasBacklog(key string) bool {
	key = digest(key)
	for {
		found, err := j.do("exists", j.key("queue:"+key)).Bool()
		if err == nil && !found {
			return false
		}
		// While the fleet has a backlog, keys join it faster than polls can tell,
		// so it is worth waiting for a Redis that was answering a moment ago.
		if known, doubtful := j.recall(bucketOf(key), found); known || !doubtful || !wait.Sleep(j.stopping, hiccup/20) {
			return known
		}
	}
}

func (j *Journal) recall(bucket int, found bool) (known, doubtful bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if found {
		j.marked[bucket] = time.Now()
	}
	_, known = j.marked[bucket]
	known = known || bucket/8 < len(j.view.buckets) && j.view.buckets[bucket/8]&(0x80>>(bucket%8)) != 0
	return known, time.Since(j.lastBacklog) < hiccup+busyPoll
}

// State is how far an entry has come.
type State string

// The states of an entry.
const (
	Unknown  State = "unknown" // never stored, or its receipt has expired
	Waiting  State = "waiting"
	Done     State = "applied"
	SetAside State = "set-aside"
	Dropped  State = "dropped"
)

// Lookup returns an entry's state, and the Answer of the Result that ended its wait.
func (j *Journal) Lookup(id string) (State, []byte, error) {
	r, err := array(j.run(lookupScript, id))
	if err != nil {
		return Unknown, nil, err
	}
	return State(r.text(0)), []byte(r.text(1)), nil
}
