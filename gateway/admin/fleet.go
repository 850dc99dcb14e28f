package admin

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/summaries"
)

// overdueAfter is the age at which a summary no longer says how its instance is doing now.
const overdueAfter = 2*summaries.MaxInterval + time.Second

// fleet is where this instance shares its summary, and reads those of the others.
type fleet struct {
	id, name string
	board    *summaries.Board[summary, details] // nil without Redis

	mu              sync.Mutex // held during a read, so that any number of pages cost one
	latest          map[string]member
	readAt, triedAt time.Time
}

// member is one instance, as this one knows it.
type member = summaries.Instance[summary]

// share publishes this instance's summary, and on demand its details, until ctx ends.
func (h *Handler) share(ctx context.Context) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	var wait time.Duration
	var epoch uint64
	publish := func(ctx context.Context) {
		s := h.snapshot()
		// The others show a summary's age, and the link logs outages.
		wait, _ = h.fleet.board.Publish(ctx, h.summarize(s), func() details { return h.sharedDetails(s) })
	}
	for {
		// A new epoch may mean that Redis has come back empty.
		if now := h.gateway.Internal().Link.Epoch(); wait <= 0 || now != epoch {
			epoch = now
			publish(ctx)
		}
		select {
		case <-ctx.Done():
			// Its last seconds stay in the fleet's chart.
			publish(context.WithoutCancel(ctx))
			h.fleet.board.Leave(context.WithoutCancel(ctx))
			return
		case <-tick.C:
			wait -= time.Second
		}
	}
}

// members returns this instance and then the others. whole is false if they cannot be read.
func (h *Handler) members(ctx context.Context, s snapshot) (all []member, whole bool) {
	others, whole := h.fleet.others(ctx)
	return append([]member{{ID: h.fleet.id, Alive: true, Summary: new(h.summarize(s))}}, others...), whole
}

func (f *fleet) others(ctx context.Context) (all []member, known bool) {
	if f.board == nil {
		return nil, false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	// A little early, or a page that asks once a second would often just miss it.
	interval := f.board.Interval() * 9 / 10
	if time.Since(f.triedAt) >= interval {
		if latest, err := f.board.Read(ctx); err == nil {
			f.latest, f.readAt = latest, time.Now()
		}
		f.triedAt = time.Now()
	}
	// One lost read is passed over.
	age := time.Since(f.readAt)
	if age > 2*interval+time.Second/2 {
		return nil, false
	}
	for _, id := range slices.Sorted(maps.Keys(f.latest)) {
		if m := f.latest[id]; id != f.id {
			m.Age += age
			all = append(all, m)
		}
	}
	return all, true
}

// reporting reports whether m's summary counts in the fleet's figures.
func reporting(m member) bool { return m.Alive && !m.Left && m.Summary != nil && m.Age <= overdueAfter }

// nameOf ends in the start of the id, since one host may run several instances.
func nameOf(host, id string) string { return sentences(host, id[:min(len(id), 4)]) }
