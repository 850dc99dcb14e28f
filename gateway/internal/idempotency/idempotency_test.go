package idempotency

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/redisinfo"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

const uuid = "8e03978e-40d5-43e8-bc93-6894a57f9324"

var (
	created = message.Answer{Status: http.StatusCreated, Body: []byte("order 1")}
	usual   = Terms{TTL: time.Hour, MaxPerCaller: 256 << 20}
)

// order is Ann's order of skis, unless header gives another Authorization, Body or Peer.
func order(key string, header ...string) Write {
	r, body := httptest.NewRequest(http.MethodPost, "/orders", nil), "skis"
	r.Header.Set("Authorization", "ann")
	for i := 0; i < len(header); i += 2 {
		switch header[i] {
		case "Body":
			body = header[i+1]
		case "Peer":
			r.RemoteAddr = header[i+1] + ":1"
		default:
			r.Header.Set(header[i], header[i+1])
		}
	}
	proxies, _ := client.NewProxies(nil, "", slog.Default())
	return Identify(&client.Request{HTTP: r, Proxies: proxies}, "POST /orders", key, message.Body{Bytes: []byte(body)}, message.Credentials{})
}

func open(t *testing.T, server redistest.Server) *Store {
	return openOn(t, redistest.Client(t, server.Addr()))
}

func openOn(t *testing.T, rdb redis.UniversalClient) *Store {
	link, err := redisio.New(rdb, redisio.Config{Timeout: 2 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	s := New(link)
	t.Cleanup(s.Close)
	return s
}

func expect(t *testing.T, s *Store, w Write, want Verdict) Result {
	t.Helper()
	result := s.Begin(t.Context(), w, usual)
	if result.Verdict != want {
		t.Fatalf("the verdict is %d, want %d", result.Verdict, want)
	}
	return result
}

func run(t *testing.T, s *Store, w Write, answer message.Answer) {
	t.Helper()
	expect(t, s, w, Run).Claim.Finish(t.Context(), answer)
}

// awaitRepeat fails if the write runs again before its answer is found.
func awaitRepeat(t *testing.T, s *Store, w Write) {
	t.Helper()
	redistest.Eventually(t, "the answer is found", func() bool {
		verdict := s.Begin(t.Context(), w, usual).Verdict
		if verdict == Run {
			t.Fatal("it runs again")
		}
		return verdict == Repeat
	})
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
					if r := fleet[i%2].Begin(t.Context(), order("k"), usual); r.Verdict != want && (r.Verdict != Run || first.Swap(r.Claim) != nil) {
						t.Errorf("the verdict is %d, want %d", r.Verdict, want)
					}
				})
			}
			senders.Wait()
		}
		burst(Running)
		first.Load().Finish(t.Context(), created)
		burst(Repeat)

		for _, s := range fleet {
			if answer := expect(t, s, order("k"), Repeat).Answer; answer.Status != created.Status || string(answer.Body) != "order 1" {
				t.Errorf("a repeat got %+v", answer)
			}
			expect(t, s, order("k", "Body", "boots"), Mismatch)
			expect(t, s, order("k", "X-Flavor", "another"), Withheld)
			run(t, s, order("k", "Authorization", "bob"), message.Answer{Status: http.StatusInternalServerError})
			run(t, s, order("k", "X-Tenant", "another"), message.Answer{Status: http.StatusInternalServerError})
		}
		rdb := redistest.Client(t, server.Addr())
		redistest.CheckKeys(t, rdb, "snowshed:")
		for _, key := range rdb.Keys(t.Context(), "*idempotency*").Val() {
			if strings.Contains(rdb.Get(t.Context(), key).Val(), "order 1") {
				t.Error("the answer can be read in Redis")
			}
		}
	})
}

func TestAWriteRunsOnceOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.Cluster(t)
	var fleet [2]*Store
	for i := range fleet {
		fleet[i] = openOn(t, cluster.Client())
	}
	for i := range 20 {
		run(t, fleet[0], order(fmt.Sprint(i)), created)
		expect(t, fleet[1], order(fmt.Sprint(i)), Repeat)
	}
}

func TestARandomKeyIsARetryWhoeverSendsIt(t *testing.T) {
	t.Parallel()
	server := redistest.Mini(t)
	one, other := open(t, server), open(t, server)
	run(t, one, order(uuid, "Authorization", "expired"), message.Answer{Status: http.StatusForbidden})
	claim := expect(t, one, order(uuid, "Cookie", "session=1"), Run).Claim
	for _, s := range []*Store{one, other} {
		expect(t, s, order(uuid, "Authorization", "renewed"), Running)
	}
	claim.Finish(t.Context(), created)
	for _, s := range []*Store{one, other} {
		expect(t, s, order(uuid, "Cookie", "session=2"), Repeat)
		expect(t, s, order(uuid, "Authorization", "renewed"), Withheld)
		expect(t, s, order(uuid, "Body", "boots"), Mismatch)
		expect(t, s, order(uuid, "Body", "boots", "Authorization", "bob"), Run).Claim.Abandon(t.Context())
	}
}

func TestWhatHappenedInAnOutageReachesRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	one, other := open(t, server), open(t, server)
	run(t, one, order("earlier"), created)
	before, long := expect(t, one, order("before"), Run).Claim, expect(t, one, order("long"), Run).Claim
	redistest.Eventually(t, "the other instance has heard", func() bool { return other.heard.has(order("earlier").ran) })
	server.Kill()
	before.Finish(t.Context(), created)
	run(t, one, order("during"), created)
	expect(t, one, order("during"), Repeat)
	expect(t, one, order("long"), Running)
	expect(t, other, order("earlier"), Elsewhere)

	server.Restart()
	awaitRepeat(t, other, order("earlier"))
	rdb := redistest.Client(t, server.Addr())
	redistest.Eventually(t, "Redis has three answers and a claim", func() bool { return len(rdb.Keys(t.Context(), "*idempotency:v2:*:a:*").Val()) == 4 })
	expect(t, other, order("before"), Repeat)
	expect(t, other, order("during"), Repeat)
	expect(t, other, order("long"), Running)
	long.Abandon(t.Context())
}

func TestAFlushedRedisIsRefilled(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	one, rdb := open(t, server), redistest.Client(t, server.Addr())
	const writes = 3 * checksPerTrip / 2
	for i := range writes {
		run(t, one, order(fmt.Sprint(i)), created)
	}
	rdb.FlushAll(t.Context())
	redistest.Eventually(t, "Redis has the answers", func() bool { return len(rdb.Keys(t.Context(), "*idempotency:v2:*:a:*").Val()) == writes })
	expect(t, open(t, server), order("7"), Repeat)
}

func TestTheKeyOfADeadInstanceComesFree(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	dead, other := open(t, server), open(t, server)
	expect(t, dead, order("k"), Run)
	dead.Close()
	expect(t, other, order("k"), Running)
	redistest.Eventually(t, "the key is free", func() bool { return other.Begin(t.Context(), order("k"), usual).Verdict == Run })
}

func TestACallerStoresOnlySoMuch(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	s, large := open(t, server), message.Answer{Status: http.StatusOK, Body: make([]byte, 256<<10)}
	for i := range 4 {
		run(t, s, order(fmt.Sprint(i)), large)
	}
	small := Terms{TTL: usual.TTL, MaxPerCaller: 1 << 20}
	if r := s.Begin(t.Context(), order("more"), small); r.Verdict != OverQuota || r.RetryAfter < 59*time.Minute {
		t.Errorf("over its quota it gets %+v", r)
	}
	if r := s.Begin(t.Context(), order("more", "Authorization", "bob"), small); r.Verdict != Run {
		t.Errorf("another user at its address gets %+v", r)
	}
	if body := expect(t, open(t, server), order("0"), Repeat).Answer.Body; len(body) != len(large.Body) {
		t.Errorf("a large answer came back with %d bytes", len(body))
	}
}

func TestAnswersDoNotFillRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t, "--maxmemory", "8mb")
	s, other, rdb := open(t, server), open(t, server), redistest.Client(t, server.Addr())
	large := message.Answer{Status: http.StatusOK, Body: make([]byte, 250<<10)}
	by := func(user int) Write { return order("k", "Authorization", fmt.Sprint(user)) }
	for user := range 12 { // over a quarter of Redis, from one address
		run(t, s, by(user), large)
	}
	// leave makes Redis seem as full as that, without the wait.
	leave := func(part int64) {
		redistest.Eventually(t, "Redis is short", func() bool {
			used := redisinfo.Parse(redisinfo.Fields(rdb.Info(t.Context()).Val())).UsedMemory
			rdb.ConfigSet(t.Context(), "maxmemory", fmt.Sprint(used+used/part*3/4))
			info := s.link.ServerInfo("")
			return info.Short(part)
		})
	}

	leave(bodiesBelow)
	run(t, s, by(100), large)
	for s, want := range map[*Store]int{s: len(large.Body), other: 0} {
		if body := expect(t, s, by(100), Repeat).Answer.Body; len(body) != want {
			t.Errorf("the repeat has a body of %d bytes, want %d", len(body), want)
		}
	}
	for user := range 150 {
		if r := s.Begin(t.Context(), by(200+user), usual); r.Verdict == Run {
			r.Claim.Finish(t.Context(), large)
		}
	}
	leave(refuseBelow)
	expect(t, s, by(1000), OverQuota)
	run(t, s, order("k", "Peer", "192.0.2.99"), created)
}

func TestUsersBehindOneAddressAreNotRefusedWhileRedisHasRoom(t *testing.T) {
	t.Parallel()
	s := open(t, redistest.Real(t, "--maxmemory", "64mb"))
	answer := message.Answer{Status: http.StatusOK, Body: make([]byte, 80<<10)}
	for user := range 300 { // over a third of Redis
		run(t, s, order("k", "Authorization", fmt.Sprint(user)), answer)
	}
}

func TestTheFirstFormat(t *testing.T) {
	t.Parallel()
	server := redistest.Mini(t)
	s, rdb := open(t, server), redistest.Client(t, server.Addr())
	store := func(w Write, record string) { rdb.Set(t.Context(), s.key(w.v1.name), record, time.Hour) }

	for _, key := range []string{"k", uuid} {
		store(order(key), kindRunning+order(key).v1.fingerprint+"TOKEN")
		expect(t, s, order(key), Running)
		store(order(key), order(key).v1.record(kindAnswer, created))
		expect(t, s, order(key), Repeat)
		expect(t, s, order(key, "Body", "boots"), Mismatch)
	}
	expect(t, s, order("k", "X-Auth-Token", "whose answer is it?"), Withheld)
	expect(t, s, order(uuid, "X-Auth-Token", "only its sender has the key"), Repeat)

	w := order("new")
	copied := func() Result { return w.v1.place.judge(rdb.Get(t.Context(), s.key(w.v1.name)).Val()) }
	claim := expect(t, s, w, Run).Claim
	if r := copied(); r.Verdict != Running {
		t.Errorf("the copy of a claim says %+v", r)
	}
	claim.Finish(t.Context(), created)
	if r := copied(); string(r.Answer.Body) != "order 1" {
		t.Errorf("the copy of an answer says %+v", r)
	}
}

func TestMemoryForgetsTheHeaviestSourceFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(nil)
		s.memory.limit = 20_000
		run(t, s, order("k"), created)
		peer := 2
		for groupOf(order("", "Peer", fmt.Sprint("192.0.2.", peer)).source) == groupOf(order("").source) {
			peer++
		}
		for i := range 200 {
			run(t, s, order("k", "Peer", fmt.Sprint("192.0.2.", peer), "Authorization", fmt.Sprint(i)), created)
		}
		expect(t, s, order("k"), Repeat)
		if s.memory.bytes > s.memory.limit || len(s.memory.byName) > 50 {
			t.Errorf("it holds %d bytes under %d names", s.memory.bytes, len(s.memory.byName))
		}
		time.Sleep(time.Hour)
		expect(t, s, order("k"), Run)
	})
}
