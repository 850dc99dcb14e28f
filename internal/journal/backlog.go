package journal

import "time"

// Backlog describes a lane. It converts to writebehind.Backlog, which explains its fields.
type Backlog struct {
	Name                           string
	Waiting                        int
	Age                            time.Duration
	SetAside, Max                  int
	Stored, Refused, Applied, Lost uint64
	LostAt                         time.Time
	Warnings                       []string
	HeldUp                         string
	Unknown                        bool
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
