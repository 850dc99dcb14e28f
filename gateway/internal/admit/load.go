package admit

import (
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/histogram"
)

const (
	maxErrorText = 300
	// A new kind of error is logged this soon after the last line, and the same kind again much later.
	logNewAfter, logSameAfter = 5 * time.Second, time.Minute
)

// Load counts the calls that reached a backend, and keeps its latest error. It outlives reloads.
type Load struct {
	log      *slog.Logger
	inFlight atomic.Int64
	failures atomic.Uint64
	timeouts atomic.Uint64
	latency  histogram.Histogram
	// succeededAt is in Unix nanoseconds.
	succeededAt atomic.Int64

	mu          sync.Mutex
	lastError   string
	lastErrorAt time.Time
	loggedKind  string
	loggedAt    time.Time
}

// NewLoad logs the backend's errors to log.
func NewLoad(log *slog.Logger) *Load { return &Load{log: log} }

// fail counts a failure. Those of one kind differ only in their details, such as the time taken.
func (l *Load) fail(kind, detail string, isProbe bool) {
	failures := l.failures.Add(1)
	kind, detail = clip(kind), clip(detail)
	now := time.Now()

	l.mu.Lock()
	if isProbe && l.lastError != "" {
		kind, detail = l.loggedKind, l.lastError
	}
	l.lastError, l.lastErrorAt = detail, now
	since := now.Sub(l.loggedAt)
	logs := since >= logSameAfter || since >= logNewAfter && kind != l.loggedKind
	if logs {
		l.loggedKind, l.loggedAt = kind, now
	}
	l.mu.Unlock()
	if logs {
		l.log.Warn("a call to the backend failed", "error", detail, "failures", failures)
	}
}

// SucceededWithin reports whether a call has succeeded in the last d.
func (l *Load) SucceededWithin(d time.Duration) bool {
	return time.Since(time.Unix(0, l.succeededAt.Load())) < d
}

func clip(text string) string {
	if len(text) > maxErrorText {
		text = text[:maxErrorText] + "…"
	}
	return strings.ToValidUTF8(text, "")
}

// LoadStatus is a Load at one moment.
type LoadStatus struct {
	InFlight        int
	Calls, Failures uint64
	Timeouts        uint64
	Spent           time.Duration
	Within          map[time.Duration]uint64
	LastError       string
	LastErrorAt     time.Time
}

// Status returns the counts since the Load was made.
func (l *Load) Status() LoadStatus {
	s := LoadStatus{InFlight: int(l.inFlight.Load()), Failures: l.failures.Load(), Timeouts: l.timeouts.Load(), Spent: l.latency.Sum.Duration()}
	s.Calls, s.Within = l.latency.Read()
	l.mu.Lock()
	defer l.mu.Unlock()
	s.LastError, s.LastErrorAt = l.lastError, l.lastErrorAt
	return s
}
