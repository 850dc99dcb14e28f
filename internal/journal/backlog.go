package journal

import "time"

// Backlog describes a lane. It is writebehind.Backlog. Waiting, Age and SetAside are the whole
// fleet's, as last heard from Redis. The other counts are this instance's, from its start.
type Backlog struct {
	Name    string `json:"name"`
	Waiting int    `json:"waiting"`
	// Age is that of the oldest write that waits.
	Age      time.Duration `json:"age_ns"`
	SetAside int           `json:"set_aside"`
	// Max bounds Waiting and SetAside together. It is 0 for a route that is gone.
	Max int `json:"max"`

	Stored uint64 `json:"stored"`
	// Refused counts the writes that found the journal full, or Redis away or unable to keep them.
	Refused uint64 `json:"refused"`
	Applied uint64 `json:"applied"`
	// Lost counts the accepted writes that this instance has seen Redis lose, whichever instance stored them.
	Lost uint64 `json:"lost"`
	// LostAt is when it last saw that.
	LostAt time.Time `json:"lost_at,omitzero"`
	// Warnings say why no write is accepted though Redis answers, and what to set.
	Warnings []string `json:"warnings,omitempty"`
	// HeldUp says why this instance applies nothing, if it knows.
	HeldUp string `json:"held_up,omitempty"`
	// Unknown says that Redis cannot be read, so Waiting, Age and SetAside are only what was last seen.
	Unknown bool `json:"unknown,omitempty"`
}

// Backlog makes no call to Redis.
func (j *Journal) Backlog(lane string) Backlog {
	terms := j.cfg.Terms(lane)
	refusal := refusalOf(j.link.LastServerInfo(j.key("lanes")), terms)
	j.mu.Lock()
	defer j.mu.Unlock()
	l, seen := j.lane(lane), j.view.lanes[lane]
	b := Backlog{
		Name: lane, Waiting: seen.waiting, SetAside: seen.setAside, Max: terms.Max, Unknown: !j.view.at.After(j.view.failedAt),
		Stored: l.stored, Refused: l.refused, Applied: l.applied, Lost: l.lost, LostAt: l.lostAt,
	}
	if refusal != "" {
		b.Warnings = []string{refusal}
	} else if j.unconfirmed != nil && time.Since(j.unconfirmedAt) < time.Minute {
		b.Warnings = []string{"Redis does not confirm writes: " + j.unconfirmed.Error()}
	}
	if j.view.moving {
		b.HeldUp = "Redis Cluster is moving the journal's slot"
	} else if seen.waiting > 0 && time.Since(l.unreadyAt) < recently {
		b.HeldUp = "its writes have one try each, and wait for a sign that the backend works"
	}
	if seen.waiting > 0 {
		b.Age = seen.age + time.Since(j.view.at)
	}
	return b
}

// Holding names the lanes that had entries at the last poll, or have lost some.
func (j *Journal) Holding() (names []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for name, l := range j.lanes {
		if _, listed := j.view.lanes[name]; listed || l.lost > 0 {
			names = append(names, name)
		}
	}
	return names
}
