// Package accesslog writes one line for a finished request, to answer "why did
// this customer get a 429 yesterday?".
//
// A line holds nothing that can be a credential: a limit's key is a digest, and
// the route stands in for the URL, whose path and query may both hold a token.
//
// Lines are written by a goroutine of their own, so a slow log delays no request.
// Those beyond the rate, or that find its queue full, are dropped and counted.
package accesslog

import (
	"context"
	"hash/maphash"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/snowshed/snowshed/gateway/internal/client"
)

// Line describes one request.
type Line struct {
	Who
	Method, Route          string
	Outcome, Reason, Limit string
	Status                 int
	Shadow                 bool
	// Refused says that the client was at fault. Such lines have a rate of their own, which an outage cannot use up.
	Refused          bool
	Waited, Duration time.Duration
}

// Who is what is known of a client besides its address. Either may be empty.
type Who struct {
	// ID is its identity, and Key a limit's key that may be a credential.
	ID, Key string
}

const (
	queueSize = 4096
	// burst is how much of its rate a budget saves up.
	burst = 4 * time.Second
	// period is how often drops are reported, and how long a line counts as a repeat of an earlier one.
	period = 10 * time.Second
)

// A Log is safe for concurrent use.
type Log struct {
	to      *slog.Logger
	started time.Time
	seed    maphash.Seed

	refusals, others budget
	// written holds, by the hash of a line's client and outcome, until when another like it is a repeat.
	written [4096]atomic.Int64
	dropped *xsync.Counter

	queue      chan *slog.Record
	stop, done chan struct{}
}

// Start returns a Log that writes at the level Info until Close.
func Start(to *slog.Logger) *Log {
	l := &Log{
		to: to, started: time.Now(), seed: maphash.MakeSeed(), dropped: xsync.NewCounter(),
		queue: make(chan *slog.Record, queueSize), stop: make(chan struct{}), done: make(chan struct{}),
	}
	go l.run()
	return l
}

// A budget is a token bucket, kept as the time at which it is full again. Refusing only reads it, which suits a flood.
type budget struct{ fullAt atomic.Int64 }

func (b *budget) take(now, cost, saved time.Duration) bool {
	for {
		old := b.fullAt.Load()
		from := max(time.Duration(old), now)
		if from-now >= saved {
			return false
		}
		if b.fullAt.CompareAndSwap(old, int64(from+cost)) {
			return true
		}
	}
}

// Write queues the line, unless lines come more often than one for each interval.
// Repeats can use only half of the budget, so one client's flood hides no other client.
func (l *Log) Write(line *Line, from *client.Request, interval time.Duration) {
	if !l.to.Enabled(context.Background(), slog.LevelInfo) {
		return
	}
	var room [client.MaxName]byte
	address := from.AppendAddressName(room[:0])
	// Not by key, since a client can invent a new one for each request.
	hash := maphash.Bytes(l.seed, address) + maphash.Comparable(l.seed, [...]string{line.ID, line.Route, line.Outcome})
	repeatUntil, now := &l.written[hash%uint64(len(l.written))], time.Since(l.started)

	b, saved := &l.others, burst
	if line.Refused {
		b = &l.refusals
	}
	if now < time.Duration(repeatUntil.Load()) {
		saved /= 2
	}
	if !b.take(now, interval, saved) {
		l.dropped.Inc()
		return
	}
	repeatUntil.Store(int64(now + period))
	select {
	case l.queue <- line.record(string(address)):
	default:
		l.dropped.Inc()
	}
}

func (line *Line) record(address string) *slog.Record {
	const maxMethod = 20 // a client may send any word
	r := slog.NewRecord(time.Now(), slog.LevelInfo, "request", 0)
	add := func(name, value string) {
		if value != "" {
			r.AddAttrs(slog.String(name, value))
		}
	}
	if line.ID == "" {
		add("client", address)
	} else {
		add("client", client.Selector{Kind: "identity"}.ClientName(client.ValueKey(line.ID)))
		add("address", address)
	}
	if line.Key != "" {
		add("key", string(client.AppendDigest(nil, line.Key)))
	}
	add("method", line.Method[:min(len(line.Method), maxMethod)])
	add("route", line.Route)
	r.AddAttrs(slog.Int("status", line.Status))
	add("outcome", line.Outcome)
	add("reason", line.Reason)
	add("limit", line.Limit)
	if line.Shadow {
		r.AddAttrs(slog.Bool("shadow", true))
	}
	if line.Waited > 0 {
		r.AddAttrs(slog.Duration("waited", line.Waited))
	}
	if line.Duration > 0 {
		r.AddAttrs(slog.Duration("duration", line.Duration))
	}
	return &r
}

func (l *Log) run() {
	defer close(l.done)
	var reported int64
	reportDrops := func() {
		if n := l.dropped.Value() - reported; n > 0 {
			l.to.Info("access log lines dropped", "count", n)
			reported += n
		}
	}
	write := func(r *slog.Record) { _ = l.to.Handler().Handle(context.Background(), *r) } // there is nowhere to report it
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case r := <-l.queue:
			write(r)
		case <-ticker.C:
			reportDrops()
		case <-l.stop:
			for range len(l.queue) {
				write(<-l.queue)
			}
			reportDrops()
			return
		}
	}
}

// Close writes the lines that are queued, for as long as ctx allows. Call it once. Lines that are left are no error.
func (l *Log) Close(ctx context.Context) error {
	close(l.stop)
	select {
	case <-l.done:
	case <-ctx.Done():
	}
	return nil
}
