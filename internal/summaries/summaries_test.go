package summaries

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

type board = Board[string, string]

func newBoard(t *testing.T, client redis.UniversalClient) *board {
	t.Helper()
	link, err := redisio.New(client, redisio.Config{Timeout: 5 * time.Second, Gateway: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	redistest.Eventually(t, "the first heartbeat", func() bool { return link.Status().Hearing })
	return New[string, string](link)
}

func publish(t *testing.T, b *board, summary string) time.Duration {
	t.Helper()
	next, err := b.Publish(t.Context(), summary, func() string { return "all about " + summary })
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func read(t *testing.T, b *board) map[string]Instance[string] {
	t.Helper()
	all, err := b.Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestInstancesPublishMoreOnlyOnDemand(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		reader, other := newBoard(t, client), newBoard(t, client)
		id := other.link.ID()
		if next := publish(t, other, "first"); next != MaxInterval {
			t.Errorf("nobody reads, yet the next summary is due in %v", next)
		}
		all := read(t, reader)
		if got := all[id]; !got.Alive || *got.Summary != "first" || got.Age > time.Minute {
			t.Errorf("the other instance is %+v", got)
		}
		if got := all[reader.link.ID()]; !got.Alive || got.Summary != nil {
			t.Errorf("an instance that publishes nothing is %+v", got)
		}
		if next := publish(t, other, "second"); next != time.Second {
			t.Errorf("somebody reads, yet the next summary is due in %v", next)
		}
		if details, ok := reader.Details(t.Context(), id); ok {
			t.Errorf("%q was published before anybody asked", details)
		}
		publish(t, other, "third")
		if details, _ := reader.Details(t.Context(), id); details != "all about third" {
			t.Errorf("the details are %q", details)
		}
		redistest.CheckKeys(t, client, "snowshed")

		other.link.Close()
		if got := read(t, reader)[id]; got.Alive || !got.Left || got.Summary == nil {
			t.Errorf("an instance that was shut down is listed as %+v", got)
		}
	})
}

func TestTheBoardIsBounded(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Real(t).Addr())
	b, pipe := newBoard(t, client), client.Pipeline()
	packed, _ := pack("crashed", maxSummary)
	leave := func(id string, summary []byte, age time.Duration) {
		pipe.HSet(t.Context(), b.link.Key(summariesKey), id, summary)
		pipe.ZAdd(t.Context(), b.link.Key(timesKey), redis.Z{Member: id, Score: float64(time.Now().Add(-age).UnixMilli())})
	}
	flush := func() {
		if _, err := pipe.Exec(t.Context()); err != nil {
			t.Fatal(err)
		}
		publish(t, b, "alive")
	}
	leave("long ago", packed, 2*keptFor)
	leave("lately", packed, time.Minute)
	leave("unreadable", []byte("not compressed"), 0)
	flush()
	if all := read(t, b); len(all) != 2 || all["lately"].Alive || all["lately"].Age < time.Minute {
		t.Errorf("got %+v", all)
	}

	for i := range maxInstances + 50 {
		leave(fmt.Sprint(i), packed, time.Second)
	}
	flush()
	if n := client.HLen(t.Context(), b.link.Key(summariesKey)).Val(); n != maxInstances || read(t, b)[b.link.ID()].Summary == nil {
		t.Errorf("%d summaries are kept, want %d with the newest among them", n, maxInstances)
	}

	noise := make([]byte, 4*maxSummary)
	_, _ = rand.Read(noise)
	if _, err := b.Publish(t.Context(), fmt.Sprintf("%x", noise), nil); err == nil {
		t.Error("a summary over the limit was stored")
	}
}

func TestALargerFleetPublishesLessOften(t *testing.T) {
	for size, want := range map[int]time.Duration{1: time.Second, 40: time.Second, 41: 2 * time.Second, 200: MaxInterval, 5000: MaxInterval} {
		if got := interval(size); got != want {
			t.Errorf("%d instances publish every %v, want %v", size, got, want)
		}
	}
}
