package admin

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/summaries"
	"github.com/snowshed/snowshed/redislink"
)

// overdueAfter is the age at which a summary no longer says how its instance is doing now.
const overdueAfter = 2*summaries.MaxInterval + time.Second

// fleet shares this instance's summary with the others, and reads theirs.
type fleet struct {
	id, name string
	link     *redislink.Link // nil without Redis, and so is board
	board    *summaries.Board[summary, details]
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu      sync.Mutex // held during a read, so that any number of pages cost one
	others  map[string]summaries.Instance[summary]
	readAt  time.Time
	triedAt time.Time
}

// member is one instance, as this one knows it.
type member = summaries.Instance[summary]

func joinFleet(link *redislink.Link, summarize func() summary, describe func() details) *fleet {
	host, _ := os.Hostname()
	ctx, cancel := context.WithCancel(context.Background())
	f := &fleet{name: cmp.Or(host, "instance"), link: link, cancel: cancel}
	if link != nil {
		f.id, f.board = link.ID(), summaries.New[summary, details](link)
		f.running.Go(func() { f.share(ctx, summarize, describe) })
	}
	return f
}

func (f *fleet) share(ctx context.Context, summarize func() summary, describe func() details) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	var wait time.Duration
	var epoch uint64
	publish := func(ctx context.Context) {
		s := summarize()
		s.Name = f.name
		wait, _ = f.board.Publish(ctx, s, describe) // the others show a summary's age, and the link logs outages
	}
	for {
		// A new epoch may mean that Redis has come back empty.
		if now := f.link.Epoch(); wait <= 0 || now != epoch {
			epoch = now
			publish(ctx)
		}
		select {
		case <-ctx.Done():
			// Its last seconds stay in the fleet's chart.
			publish(context.WithoutCancel(ctx))
			f.board.Leave(context.WithoutCancel(ctx))
			return
		case <-tick.C:
			wait -= time.Second
		}
	}
}

func (f *fleet) leave() {
	f.cancel()
	f.running.Wait()
}

// members returns this instance and then the others. whole is false if they cannot be read.
func (f *fleet) members(ctx context.Context, own summary) (all []member, whole bool) {
	own.Name = f.name
	all = []member{{ID: f.id, Alive: true, Summary: &own}}
	if f.link == nil {
		return all, false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	// A little early, or a page that asks once a second would often just miss it.
	interval := f.board.Interval() * 9 / 10
	if time.Since(f.triedAt) >= interval {
		if others, err := f.board.Read(ctx); err == nil {
			f.others, f.readAt = others, time.Now()
		}
		f.triedAt = time.Now()
	}
	// One lost read is passed over.
	age := time.Since(f.readAt)
	if age > 2*interval+time.Second/2 {
		return all, false
	}
	for _, id := range slices.Sorted(maps.Keys(f.others)) {
		if m := f.others[id]; id != f.id {
			m.Age += age
			all = append(all, m)
		}
	}
	return all, true
}

// reporting reports whether m's summary counts in the fleet's figures.
func reporting(m member) bool { return m.Alive && !m.Left && m.Summary != nil && m.Age <= overdueAfter }

// sum adds up the members that report. Those that have stopped still count for the time before.
func sum(members []member) summary {
	total := newSummary()
	for _, m := range members {
		if reporting(m) {
			total.add(*m.Summary)
		}
		if m.Summary != nil {
			total.addHistory(m.Summary.History, m.Age, reporting(m))
		}
	}
	return total
}

// nameOf ends in the start of the id, since one host may run several instances.
func nameOf(m member) string {
	name := "instance"
	if m.Summary != nil {
		name = m.Summary.Name
	}
	if m.ID == "" {
		return name
	}
	return name + " " + m.ID[:min(len(m.ID), 4)]
}
