package journal

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/internal/wait"
)

func TestTheFleetRisksOneWriteAtATime(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Real(t).Addr())
	failedAt := make(chan time.Time, 20)
	db := &backend{answer: func(context.Context, string) Result {
		failedAt <- time.Now()
		return Result{Verdict: Failed}
	}}
	var ready atomic.Bool
	gated := func(c *Config, _ *redisio.Config) { c.Ready = func(string) bool { return ready.Load() } }
	j := open(t, client, db, once, gated)
	open(t, client, db, once, gated)
	for n := range 20 {
		j.add("a", fmt.Sprint(n), fmt.Sprint(n))
	}
	redistest.Eventually(t, "it says why they wait", func() bool { return j.Backlog("a").HeldUp != "" })
	if len(failedAt) > 0 {
		t.Fatal("one was sent with no sign that the backend works")
	}

	ready.Store(true)
	first, second := <-failedAt, <-failedAt
	db.set(nil)
	redistest.Eventually(t, "the next is applied", func() bool { return len(db.seen()) > 0 })
	if second.Sub(first) < minRiskPause-time.Millisecond || time.Since(second) < 2*minRiskPause-time.Millisecond {
		t.Errorf("it paused for %v and then %v", second.Sub(first), time.Since(second))
	}
	j.awaitBacklog(0, 2)
	if reason := j.aside("a")[0].Reason; reason != ReasonUncertain || len(db.seen()) != 18 {
		t.Errorf("set aside as %s, and %d applied", reason, len(db.seen()))
	}
}

func TestAWriteWhoseSenderDiesIsUncertain(t *testing.T) {
	t.Parallel()
	server, db := redistest.Real(t), &backend{}
	path := redistest.NewProxy(t, server.Addr())
	died := make(chan struct{})
	doomed := open(t, redistest.Client(t, path.Addr()), &backend{answer: func(context.Context, string) Result {
		path.Cut()
		close(died)
		return Result{Verdict: Applied}
	}}, once)
	doomed.Observe("a", true)
	first := doomed.add("a", "k", "1")
	<-died

	other := open(t, redistest.Client(t, server.Addr()), db, once)
	other.add("a", "k", "2")
	db.await(t, "2")
	if state, _, _ := other.Lookup(first); state != SetAside || other.aside("a")[0].Reason != ReasonUncertain {
		t.Errorf("it is %s: %+v", state, other.aside("a"))
	}
	_, err := other.Retry(t.Context(), "a")
	must(t, err)
	db.await(t, "2", "1")
}

func TestAnOutageOfRedisLeavesNoWriteUncertain(t *testing.T) {
	t.Parallel()
	server := redistest.Durable(t)
	db := &backend{answer: func(ctx context.Context, _ string) Result {
		server.Kill()
		defer server.Restart()
		if !wait.Sleep(ctx, leaseFor+renewEvery/2) {
			return Result{Verdict: Failed}
		}
		return Result{Verdict: Applied}
	}}
	j := open(t, redistest.Client(t, server.Addr()), db, once, impatient)
	open(t, redistest.Client(t, server.Addr()), db, once, impatient)
	j.awaitState(j.add("a", "k", "1"), Done)
	db.await(t, "1")
}

func TestARejectionWithPatienceIsTriedAgain(t *testing.T) {
	t.Parallel()
	db := &backend{answer: func(_ context.Context, data string) Result {
		return Result{Verdict: Rejected, Patience: 1500 * time.Millisecond}
	}}
	j := open(t, redistest.Client(t, redistest.Real(t).Addr()), db)
	j.awaitState(j.add("a", "k", "1"), SetAside)
	must(t, j.Shutdown(t.Context()))
	if db.calls < 2 {
		t.Errorf("it was set aside after %d call", db.calls)
	}
}

func TestWorkersGrowAsFarAsTheBackendStaysQuick(t *testing.T) {
	const service, most = 200 * time.Millisecond, 1000
	for pool, want := range map[int][2]int{4: {safeWorkers, 48}, 100: {100, 300}, most: {most, most}} {
		var p pace
		workers, peak := 1, 0
		for range 20_000 {
			p.record(service*time.Duration(max(workers, pool))/time.Duration(pool), workers)
			if p.tooMany(workers) {
				workers--
			} else if workers < most && p.roomForMore(workers) {
				workers++
			}
			peak = max(peak, workers)
		}
		if workers < want[0] || peak > want[1] {
			t.Errorf("a pool of %d ended with %d workers, and had %d; want %v", pool, workers, peak, want)
		}
	}
}
