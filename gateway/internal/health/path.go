package health

import (
	"context"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

const (
	watchEvery = 100 * time.Millisecond
	askEvery   = 500 * time.Millisecond
	// An answer counts for this long, and so does a write's wish for one.
	answerLasts = 3 * askEvery
	// checkupWait is how long a checkup may take before its backend counts as down.
	checkupWait = time.Second
)

// An Ask sends one GET to the path. It returns the status, which is a 5xx after a panic or a timeout.
// A probe passes the breaker, which hears of its answer.
type Ask func(ctx context.Context, asProbe bool) (status int)

// What an Ask returns if it has sent nothing.
const (
	Refused  = 0  // the breaker takes no probe yet
	NoServer = -1 // there is none to send it through
)

// Watch asks the path while the breaker is on trial or a write waits, until ctx ends. A closed
// breaker is not told of the answers: the path may fail for a reason that harms no route.
func (m *Monitor) Watch(ctx context.Context, ask Ask) {
	ticks := time.NewTicker(watchEvery)
	defer ticks.Stop()
	var asked time.Time
	for wait.For(ctx, ticks.C) {
		onTrial := m.Backend.OnTrial()
		if time.Since(asked) < askEvery || !onTrial && !m.isWanted() {
			continue
		}
		switch status := ask(ctx, onTrial); status {
		case Refused:
		case NoServer:
			m.useless.Store(true)
		default:
			asked = time.Now()
			m.note(status)
		}
	}
}

func (m *Monitor) isWanted() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.wantedAt) < answerLasts
}

func (m *Monitor) note(status int) {
	wrong := status/100 == 4 && status != http.StatusTooManyRequests
	if was := m.useless.Swap(wrong); wrong && !was {
		m.OnWrongPath(status)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.goodAt = time.Time{}
	if status < http.StatusBadRequest {
		m.goodAt = time.Now()
	}
}

// A Checkup is one request to the path, which all who doubt at the time wait for.
type Checkup struct {
	overdue time.Time
	done    chan struct{}
	down    bool // set before done is closed
}

// Check joins the checkup that is under way, or starts one. An earlier answer may be from before the outage, or from before its end.
func (m *Monitor) Check(ask Ask) *Checkup {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.checkup != nil && !m.checkup.HasEnded() {
		return m.checkup
	}
	c := &Checkup{overdue: time.Now().Add(checkupWait), done: make(chan struct{})}
	m.checkup = c
	started := m.Background(func(ctx context.Context) { // the path's handler may ignore its context
		c.down = ask(ctx, false) >= http.StatusInternalServerError
		close(c.done)
	})
	if !started {
		close(c.done)
	}
	return c
}

// HasEnded reports whether IsDown would return at once.
func (c *Checkup) HasEnded() bool { return c.isAnswered() || !time.Now().Before(c.overdue) }

// IsDown waits for the path's answer. One that is overdue counts as a failure.
func (c *Checkup) IsDown() bool {
	select {
	case <-c.done:
	case <-time.After(time.Until(c.overdue)):
	}
	return !c.isAnswered() || c.down
}

func (c *Checkup) isAnswered() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}
