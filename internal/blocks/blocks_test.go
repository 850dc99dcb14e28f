package blocks

import (
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func join(t *testing.T, server redistest.Server) (*List, *redisio.Link) {
	link, err := redisio.New(redistest.Client(t, server.Addr()), redisio.Config{Timeout: 2 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	l := New(link)
	t.Cleanup(l.Close)
	return l, link
}

func TestBlocksOutlastRedis(t *testing.T) {
	server := redistest.Real(t)
	first, link := join(t, server)
	second, _ := join(t, server)
	block := func(key string, wantShared bool) {
		if shared, err := first.Block(t.Context(), Block{"ip", key, time.Hour}); err != nil || shared != wantShared {
			t.Fatalf("blocking %s gave %v, %v", key, shared, err)
		}
	}
	redistest.Eventually(t, "Redis", func() bool { return link.Status().Healthy })
	block("before", true)
	block("lifted", true)
	redistest.Eventually(t, "the blocks to arrive", func() bool { return len(second.All()) == 2 })

	server.Kill()
	redistest.Eventually(t, "the outage", func() bool { return !link.Status().Healthy })
	block("during", false)
	first.Unblock(t.Context(), "ip", "lifted")
	server.Restart()

	late, _ := join(t, server)
	for _, l := range []*List{first, second, late} {
		redistest.Eventually(t, "the blocks to agree", func() bool {
			return l.Blocked("ip", "before") > 59*time.Minute && l.Blocked("ip", "during") > 0 && l.Blocked("ip", "lifted") == 0
		})
	}
}

func TestABadBlockIsRefused(t *testing.T) {
	l := New(nil)
	defer l.Close()
	for _, b := range []Block{{"ip", "k", 0}, {"ip", "k", 2 * maxTime}} {
		if _, err := l.Block(t.Context(), b); err == nil || l.AnyBlocked() {
			t.Errorf("%+v was accepted", b)
		}
	}
}
