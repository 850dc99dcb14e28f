package store

import (
	"context"
	"crypto/rand"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisinfo"
	"github.com/snowshed/snowshed/internal/redistest"
)

func page(n, size int) *asking {
	q := query(func(context.Context, *Load) (*Value, error) {
		body := make([]byte, size)
		rand.Read(body)
		return &Value{Body: body, Life: anHour}, nil
	})
	q.Key, q.Partition = strconv.Itoa(n), byte(n)
	return q
}

func infoOf(t *testing.T, client *redis.Client) (redisinfo.Info, map[string]string) {
	fields := redisinfo.Fields(client.Info(t.Context()).Val())
	return redisinfo.Parse(fields), fields
}

func TestReadsNeverFillRedis(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "noeviction"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			server := redistest.Real(t, "--maxmemory", "12mb", "--maxmemory-policy", policy)
			client, fleet := redistest.Client(t, server.Addr()), []*Store{newStore(t, server), newStore(t, server)}
			client.Set(t.Context(), "snowshed:quota", 1, time.Hour)
			const pages = 500
			for n := range pages {
				if _, err := fleet[n%2].read(t.Context(), page(n, 48<<10)); err != nil {
					t.Fatal(err)
				}
				if n%20 == 0 {
					time.Sleep(reportEvery)
				}
			}
			_, fields := infoOf(t, client)
			if fields["evicted_keys"] != "0" || fields["errorstat_OOM"] != "" || client.Exists(t.Context(), "snowshed:quota").Val() != 1 {
				t.Errorf("Redis has evicted %s keys, and refused: %q", fields["evicted_keys"], fields["errorstat_OOM"])
			}
			count := func(what string) int { return len(client.Keys(t.Context(), "*}:"+what+":*").Val()) }
			if entries, versions := count("e"), count("v"); entries < 20 || versions > pages {
				t.Errorf("it holds %d entries and %d versions", entries, versions)
			}
			redistest.Eventually(t, "a new page reaches the other instance", func() bool {
				q := page(int(time.Now().UnixNano()), 48<<10)
				_, _ = fleet[0].read(t.Context(), q)
				result, _ := fleet[1].read(t.Context(), q)
				return result.Source == Stored
			})
			redistest.CheckKeys(t, client, "snowshed:")

			// The cache gives way to other keys, though nobody reads.
			before := count("e")
			for i := range 60 {
				client.Set(t.Context(), "backlog:"+strconv.Itoa(i), make([]byte, 60<<10), 0)
			}
			redistest.Eventually(t, "the cache shrinks", func() bool { return count("e") < before*3/4 })
		})
	}
}

func TestTheCacheHasABoundWithoutMaxmemory(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		s, client := newStore(t, server), redistest.Client(t, server.Addr())
		invalidated := NewTag(Named, "invalidated")
		s.Invalidate(t.Context(), Invalidation{Hard: []Tag{invalidated}})
		old := page(1, 10)
		old.Tags = append(old.Tags, invalidated)
		_, _ = s.read(t.Context(), old)
		holds := func(what string, id Tag) bool { return client.Exists(t.Context(), s.redisKey(what, id)).Val() == 1 }
		redistest.Eventually(t, "the ledger has the entry", func() bool { return client.ZCard(t.Context(), "snowshed:c1:{ledger}:order").Val() == 5 })
		if !holds("e", old.slots[0]) || !holds("v", old.resource) {
			t.Fatal("the entry was not stored")
		}

		time.Sleep(2 * time.Millisecond)
		for n := range 4 { // only the ledger hears of these, to spare the memory
			s.ledger.add(ledgerLine{ledgerKey{"e", NewTag(Item, strconv.Itoa(n+100))}, unboundedBudget / 4, time.Hour})
		}
		redistest.Eventually(t, "the oldest keys are deleted", func() bool { return !holds("e", old.slots[0]) && !holds("v", old.resource) })
		if !holds("v", invalidated) {
			t.Error("an invalidation was forgotten")
		}
	})
}

func TestLookupsThatStoreNothingAreInTheLedger(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	s, client := newStore(t, server), redistest.Client(t, server.Addr())
	for n := range 2 * ledgerPage {
		q := page(n, 0)
		q.load = fails
		_, _ = s.read(t.Context(), q)
	}
	versions := len(client.Keys(t.Context(), "*}:v:*").Val())
	redistest.Eventually(t, "the ledger has each version", func() bool {
		return client.ZCard(t.Context(), "snowshed:c1:{ledger}:order").Val() == int64(versions)
	})
}
