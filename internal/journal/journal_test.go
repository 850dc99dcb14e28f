package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestLifeOfAnEntry(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"miniredis": func(t *testing.T) redis.UniversalClient { return redistest.Client(t, redistest.Mini(t).Addr()) },
		"single":    func(t *testing.T) redis.UniversalClient { return redistest.Client(t, redistest.Real(t).Addr()) },
		"cluster":   func(t *testing.T) redis.UniversalClient { return redistest.Cluster(t).Client() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, db := connect(t), &backend{answer: always(Postponed)}
			one, other := open(t, client, db), open(t, client, db)
			first, bad, worse := one.add("a", "cart", "1\x00\xff"), other.add("b", "cart", "bad"), one.add("a", "cart", "worse")
			other.add("a", "cart", "4")
			if !one.HasBacklog("cart") || one.HasBacklog("other") {
				t.Error("HasBacklog does not tell the keys apart")
			}
			one.awaitState(first, Waiting)
			redistest.Eventually(t, "the backlog shows", func() bool { return one.Backlog("a").Waiting == 3 && one.Backlog("b").Age > 0 })

			db.set(func(_ context.Context, data string) Result {
				if data == "bad" || data == "worse" {
					return Result{Verdict: Rejected, Detail: "no", Answer: []byte("400")}
				}
				return Result{Verdict: Applied, Answer: []byte("201")}
			})
			db.await(t, "1\x00\xff", "4")
			for id, want := range map[string]string{first: "applied 201", bad: "set-aside 400", "other": "unknown "} {
				if state, answer, err := other.Lookup(id); fmt.Sprint(state, " ", string(answer)) != want {
					t.Errorf("Lookup: %s %s %v, want %s", state, answer, err, want)
				}
			}
			records := one.aside("b")
			if len(records) != 1 || records[0].Target != "bad" || records[0].Reason != ReasonRefused || records[0].Detail != "no" {
				t.Fatalf("set aside: %+v", records)
			}

			db.set(nil)
			if n, err := one.Drop(t.Context(), "a", records[0].ID); n != 0 || err != nil {
				t.Errorf("dropped %d of another lane: %v", n, err)
			}
			if n, err := one.Retry(t.Context(), "b", records[0].ID); n != 1 || err != nil {
				t.Errorf("retried %d: %v", n, err)
			}
			if n, err := one.Drop(t.Context(), "a"); n != 1 || err != nil {
				t.Errorf("dropped %d: %v", n, err)
			}
			one.awaitState(bad, Done)
			one.awaitState(worse, Dropped)
			redistest.CheckKeys(t, client, "snowshed:") // nothing without an expiry is left
		})
	}
}

func TestAFailingKeyHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	db := &backend{answer: func(_ context.Context, data string) Result {
		if data == "poison" {
			panic("boom")
		}
		return Result{Verdict: Applied}
	}}
	j := open(t, redistest.Client(t, redistest.Real(t).Addr()), db)
	poison := j.add("a", "1", "poison")
	j.add("a", "1", "behind it")
	j.add("a", "2", "other")
	db.await(t, "other")
	for deadline := time.Now().Add(30 * time.Second); len(db.seen()) < 2 && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		j.Observe("a", true)
	}
	db.await(t, "other", "behind it")
	j.awaitState(poison, SetAside)
	if reason := j.aside("a")[0].Reason; reason != ReasonFailing {
		t.Errorf("set aside as %s", reason)
	}
}

func TestOneBadRunDoesNotSinkItsBatch(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Real(t).Addr())
	db := &backend{answer: func(_ context.Context, data string) Result {
		if data == "7.2" {
			return Result{Verdict: Rejected}
		}
		return Result{Verdict: Applied}
	}}
	sender := open(t, client, db, idle)
	for i := range 100 {
		sender.add("a", fmt.Sprint(i%20), fmt.Sprint(i%20, ".", i/20))
	}
	open(t, client, db, func(c *Config, _ *redisio.Config) { c.Batch = 100 })
	redistest.Eventually(t, "all but one are applied", func() bool { return len(db.seen()) == 99 })
	ofKey := slices.DeleteFunc(db.seen(), func(data string) bool { return !strings.HasPrefix(data, "7.") })
	if aside := sender.aside("a"); len(aside) != 1 || aside[0].Target != "7.2" || fmt.Sprint(ofKey) != "[7.0 7.1 7.3 7.4]" {
		t.Errorf("applied %v of the key, and set aside %+v", ofKey, aside)
	}
}

func TestBounds(t *testing.T) {
	t.Parallel()
	j := open(t, redistest.Client(t, redistest.Real(t, "--maxmemory", "16mb").Addr()), &backend{}, idle)
	fill := func(lane, owner string, size, most int) (n int) {
		for ; ; n++ {
			err := j.Append(Entry{ID: fmt.Sprint(lane, owner, n), Lane: lane, Key: "k", Owner: owner, Data: make([]byte, size)}, Terms{Max: most, KeepFor: time.Hour, Durability: volatile})
			if errors.Is(err, ErrFull) {
				return n
			}
			must(t, err)
		}
	}
	if got := fmt.Sprint(fill("a", "ann", 1, 5), fill("a", "bob", 1, 5)); got != "5 0" {
		t.Errorf("a small lane took %s", got)
	}
	if got := fmt.Sprint(fill("b", "ann", 1, 100), fill("b", "bob", 1, 100)); got != "80 20" {
		t.Errorf("two owners stored %s", got)
	}
	// 7/16 of maxmemory is for entries, and one owner gets about 80% of that.
	if ann, bob := fill("c", "ann", 100<<10, 1e6), fill("c", "bob", 100<<10, 1e6); ann < 52 || ann > 58 || bob < 9 || ann+bob > 71 {
		t.Errorf("two owners stored %d and %d entries of 100 KiB", ann, bob)
	}
	must(t, j.Append(Entry{ID: "aann0", Lane: "a"}, Terms{Max: 5, Durability: volatile})) // a repeat needs no room
}

func TestAnEntryThatWaitedTooLongIsSetAside(t *testing.T) {
	t.Parallel()
	db := &backend{answer: always(Postponed)}
	j := open(t, redistest.Client(t, redistest.Real(t).Addr()), db)
	must(t, j.Append(Entry{ID: "old", Lane: "a", Key: "k"}, Terms{Max: 9, KeepFor: 100 * time.Millisecond, Durability: volatile}))
	j.add("a", "k", "young")
	j.awaitState("old", SetAside)
	db.set(nil)
	db.await(t, "young")
	if reason := j.aside("a")[0].Reason; reason != ReasonExpired {
		t.Errorf("set aside as %s", reason)
	}
}

func TestAnEntryThatWasNotAcknowledgedIsWithdrawn(t *testing.T) {
	t.Parallel()
	server, db := redistest.Real(t), &backend{}
	path := redistest.NewProxy(t, server.Addr())
	direct := open(t, redistest.Client(t, server.Addr()), db)
	j := open(t, redistest.Client(t, path.Addr()), db, impatient)
	direct.add("b", "loads the script", "")
	db.await(t, "")

	path.Slow(time.Hour)
	if err := j.Append(Entry{ID: "doubtful", Lane: "a", Key: "k", Data: []byte("doubtful")}, roomy); !errors.Is(err, redisio.ErrUnavailable) {
		t.Fatalf("Append: %v", err)
	}
	direct.add("a", "k", "acknowledged")
	time.Sleep(claimsResumeAfter) // the other instance could replay it now
	path.Cut()
	path.Mend()
	db.await(t, "", "acknowledged")
	must(t, direct.Append(Entry{ID: "doubtful", Lane: "a", Key: "k", Data: []byte("its retry")}, roomy))
	db.await(t, "", "acknowledged", "its retry")
}

func TestAnInstanceThatIsCutOffLosesItsLease(t *testing.T) {
	t.Parallel()
	server, db := redistest.Real(t), &backend{}
	path := redistest.NewProxy(t, server.Addr())
	var begun, cancelled atomic.Bool
	resume := make(chan struct{})
	stuck := open(t, redistest.Client(t, path.Addr()), &backend{answer: func(ctx context.Context, _ string) Result {
		begun.Store(true)
		<-ctx.Done()
		cancelled.Store(true)
		<-resume
		return Result{Verdict: Applied}
	}}, impatient)
	stuck.add("a", "k", "1")
	redistest.Eventually(t, "the replay begins", begun.Load)
	path.Cut()

	db.set(func(_ context.Context, data string) Result {
		if !cancelled.Load() {
			t.Error("two instances replay the key at once")
		}
		return Result{Verdict: map[string]Verdict{"1": Applied, "2": Postponed}[data]}
	})
	other := open(t, redistest.Client(t, server.Addr()), db)
	second := other.add("a", "k", "2")
	db.await(t, "1")

	path.Mend()
	redistest.Eventually(t, "Redis is back", stuck.reachable)
	stuck.stop()
	close(resume)
	must(t, stuck.Shutdown(t.Context()))
	if state, _, _ := other.Lookup(second); state != Waiting {
		t.Errorf("the late result made the next entry %s", state)
	}
}

func TestWithoutRedisItGoesByWhatItLastKnew(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	one, other := open(t, redistest.Client(t, server.Addr()), &backend{}, idle), open(t, redistest.Client(t, server.Addr()), &backend{}, idle)
	one.add("a", "cart", "1")
	redistest.Eventually(t, "the other instance has polled", func() bool { return other.Backlog("a").Waiting == 1 })
	one.add("a", "just now", "1")
	server.Kill()
	if !other.HasBacklog("cart") || !one.HasBacklog("just now") || other.HasBacklog("free") {
		t.Error("it does not know which keys had a backlog")
	}
	if err := one.Append(Entry{ID: "x", Lane: "a"}, roomy); !errors.Is(err, redisio.ErrUnavailable) {
		t.Errorf("Append: %v", err)
	}
}

func TestAHiccupOfRedisLetsNoWriteOvertake(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	path := redistest.NewProxy(t, server.Addr())
	one, other := open(t, redistest.Client(t, server.Addr()), &backend{}, idle), open(t, redistest.Client(t, path.Addr()), &backend{}, idle)
	other.add("a", "earlier", "1")
	must(t, other.Shutdown(t.Context())) // so that no poll tells it
	other.stopping, other.lastBacklog = t.Context(), time.Now().Add(time.Hour)
	path.Cut()
	one.add("a", "cart", "1")
	time.AfterFunc(200*time.Millisecond, path.Mend)
	if !other.HasBacklog("cart") {
		t.Error("it missed a backlog that began while it was cut off")
	}
}

func TestWorkIsLeftToAnInstanceThatOffersIt(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Real(t).Addr())
	able := open(t, client, &backend{}, idle, func(c *Config, _ *redisio.Config) { c.Offers = func() []string { return []string{"new", "secret"} } })
	j := open(t, client, &backend{answer: func(_ context.Context, data string) Result { return Result{Verdict: Rejected, Needs: data} }})
	lane, secret, lost := able.add("new", "1", ""), j.add("a", "2", "secret"), j.add("a", "3", "nobody has it")
	j.awaitState(lost, SetAside)
	time.Sleep(2 * minRetry)
	if n := len(j.aside("a")) + len(j.aside("new")); n != 1 {
		t.Errorf("%d were set aside while another instance could replay them", n)
	}
	must(t, able.Shutdown(t.Context()))
	j.awaitState(lane, SetAside)
	j.awaitState(secret, SetAside)
}

func TestAClaimCanBeAbandonedByItsHolderAlone(t *testing.T) {
	t.Parallel()
	j := open(t, redistest.Client(t, redistest.Real(t).Addr()), &backend{}, idle)
	j.add("a", "cart", "1")
	l := &lane{name: "a"}
	var lost *job
	redistest.Eventually(t, "it is claimed", func() bool { lost = j.claim(l); return lost != nil })
	for _, token := range []string{"another's", lost.token} {
		must(t, j.run(abandonScript, "a", token, leaseFor.Milliseconds()).Err())
		if free := j.claim(l) != nil; free != (token == lost.token) {
			t.Errorf("after the token %q the key is free: %v", token, free)
		}
	}
}

func TestIdleCost(t *testing.T) {
	t.Parallel()
	client, began := redistest.Client(t, redistest.Real(t).Addr()), time.Now()
	open(t, client, &backend{})
	time.Sleep(2 * idlePoll)
	stats := client.Info(t.Context(), "commandstats").Val()
	var polls int
	_, after, _ := strings.Cut(stats, "cmdstat_exists:")
	if _, err := fmt.Sscanf(after, "calls=%d", &polls); err != nil || polls > 2+int(time.Since(began)/idlePoll) || strings.Contains(stats, "hgetall") {
		t.Errorf("an idle journal cost:\n%s", stats)
	}
}
