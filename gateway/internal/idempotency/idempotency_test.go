package idempotency

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

func TestMain(m *testing.M) { redistest.Main(m) }

var created = message.Answer{Status: http.StatusCreated, Body: []byte("order 1")}

func order(key string) Request {
	return Request{Scope: "ann", Key: key, Fingerprint: "skis", Caller: "ann", MaxBytes: 1 << 20, TTL: time.Hour}
}

func open(t *testing.T, server redistest.Server) *Store {
	link, err := redislink.New(redistest.Client(t, server.Addr()), redislink.Config{Timeout: 500 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	s := New(link)
	t.Cleanup(s.Close)
	return s
}

func expect(t *testing.T, s *Store, r Request, want Verdict) Result {
	t.Helper()
	result := s.Begin(t.Context(), r)
	if result.Verdict != want {
		t.Fatalf("the verdict on %+v is %d, want %d", r, result.Verdict, want)
	}
	return result
}

func TestAFleetRunsAWriteOnce(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		fleet := []*Store{open(t, server), open(t, server)}
		var first atomic.Pointer[Claim]
		burst := func(want Verdict) {
			var senders sync.WaitGroup
			for i := range 20 {
				senders.Go(func() {
					if r := fleet[i%2].Begin(t.Context(), order("k")); r.Verdict != want && (r.Verdict != Run || first.Swap(r.Claim) != nil) {
						t.Errorf("the verdict is %d, want %d", r.Verdict, want)
					}
				})
			}
			senders.Wait()
		}
		burst(Running)
		first.Load().Finish(t.Context(), created)
		burst(Repeat)

		changed, stranger := order("k"), order("k")
		changed.Fingerprint, stranger.Scope = "boots", "bob"
		for _, s := range fleet {
			if answer := expect(t, s, order("k"), Repeat).Answer; answer.Status != created.Status || string(answer.Body) != "order 1" {
				t.Errorf("a repeat got %+v", answer)
			}
			expect(t, s, changed, Mismatch)
			expect(t, s, stranger, Run).Claim.Finish(t.Context(), message.Answer{Status: http.StatusInternalServerError})
		}
		client := redistest.Client(t, server.Addr())
		redistest.CheckKeys(t, client, "snowshed:")
		for _, key := range client.Keys(t.Context(), "*idempotency*").Val() {
			if strings.Contains(client.Get(t.Context(), key).Val(), "order 1") {
				t.Error("the answer can be read in Redis")
			}
		}
	})
}

func TestWhatHappenedInAnOutageReachesRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	one, other := open(t, server), open(t, server)
	before, long := expect(t, one, order("before"), Run).Claim, expect(t, one, order("long"), Run).Claim
	server.Kill()
	before.Finish(t.Context(), created)
	expect(t, one, order("during"), Run).Claim.Finish(t.Context(), created)
	expect(t, one, order("during"), Repeat)
	expect(t, one, order("long"), Running)

	server.Restart()
	client := redistest.Client(t, server.Addr())
	redistest.Eventually(t, "Redis has the answers, the claim and the account", func() bool {
		return len(client.Keys(t.Context(), "*idempotency*").Val()) == 4 && other.link.Status().Healthy
	})
	expect(t, other, order("before"), Repeat)
	expect(t, other, order("during"), Repeat)
	expect(t, other, order("long"), Running)
	long.Abandon(t.Context())
}

func TestTheKeyOfADeadInstanceComesFree(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	dead, other := open(t, server), open(t, server)
	expect(t, dead, order("k"), Run)
	dead.Close()
	expect(t, other, order("k"), Running)
	redistest.Eventually(t, "the key is free", func() bool { return other.Begin(t.Context(), order("k")).Verdict == Run })
}

func TestOneCallerCannotFillRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	s, large := open(t, server), message.Answer{Status: http.StatusOK, Body: make([]byte, 256<<10)}
	for i := range 4 {
		expect(t, s, order(fmt.Sprint(i)), Run).Claim.Finish(t.Context(), large)
	}
	if wait := expect(t, s, order("more"), OverQuota).RetryAfter; wait < 59*time.Minute {
		t.Errorf("it is told to come back in %v", wait)
	}
	if body := expect(t, open(t, server), order("0"), Repeat).Answer.Body; len(body) != len(large.Body) {
		t.Errorf("a large answer came back with %d bytes", len(body))
	}
	other := order("more")
	other.Caller = "bob"
	expect(t, s, other, Run)
}

func TestOneCallerGetsAQuarterOfASmallRedis(t *testing.T) {
	t.Parallel()
	for server, want := range map[redistest.Server]Verdict{redistest.Real(t, "--maxmemory", "8mb"): OverQuota, redistest.Mini(t): Run} {
		s, r := open(t, server), order("")
		r.MaxBytes = 1 << 30
		for range 8 {
			r.Key += "k"
			expect(t, s, r, Run).Claim.Finish(t.Context(), message.Answer{Status: http.StatusOK, Body: make([]byte, 256<<10)})
		}
		r.Key = "more"
		expect(t, s, r, want)
		r.Key, r.MaxBytes = "still counted", 2<<20
		expect(t, s, r, OverQuota)
	}
}

func TestMemoryForgetsTheHeaviestCallerFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(nil)
		s.memory.limit = 10_000
		expect(t, s, order("k"), Run).Claim.Finish(t.Context(), created)
		for i := range 200 {
			flood := order(fmt.Sprint(i))
			for flood.Caller = "bob"; groupOf(accountOf(flood.Caller)) == groupOf(accountOf("ann")); {
				flood.Caller += "b"
			}
			expect(t, s, flood, Run).Claim.Finish(t.Context(), created)
		}
		expect(t, s, order("k"), Repeat)
		if s.memory.bytes > s.memory.limit || len(s.memory.records) > 50 {
			t.Errorf("it holds %d bytes in %d records", s.memory.bytes, len(s.memory.records))
		}
		time.Sleep(time.Hour)
		expect(t, s, order("k"), Run)
	})
}
