package redisio_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

// addScript adds to each key, and replies with its total and the number of keys in the call.
var addScript = redisio.NewScript(`
local count, replies = (#KEYS + #ARGV) / 2, {}
for i = 1, count do
  local total = (count > 1 and redis.pcall or redis.call)('INCRBY', KEYS[i] or ARGV[i - #KEYS], ARGV[count - #KEYS + i])
  replies[i] = type(total) == 'number' and total .. '/' .. count
end
return replies`)

// addToAll adds n+1 to the nth key, all in one batch, and returns each total and the size of the largest call.
func addToAll(in *instance, keys []string) (totals []int, largest int) {
	var parts []redisio.Command
	for n, key := range keys {
		parts = append(parts, addScript.Part(key, n+1))
	}
	for _, reply := range in.DoAll(in.t.Context(), parts...) {
		var total, size int
		if values, err := reply.StringSlice(); err == nil {
			_, err = fmt.Sscanf(values[0], "%d/%d", &total, &size)
			must(in.t, err)
		}
		totals, largest = append(totals, total), max(largest, size)
	}
	return totals, largest
}

func TestPartsShareACallAndRunOnce(t *testing.T) {
	t.Parallel()
	var keys []string
	for n := range 30 {
		keys = append(keys, key+strconv.Itoa(n))
	}
	check := func(in *instance, round, failing int) int {
		totals, largest := addToAll(in, keys)
		for n, total := range totals {
			if want := round * (n + 1); n == failing && total != 0 || n != failing && total != want {
				in.t.Errorf("in round %d key %d has %d, want %d", round, n, total, want)
			}
		}
		return largest
	}
	shares := func(t *testing.T, client redis.UniversalClient) *instance {
		must(t, client.LPush(t.Context(), keys[7], "not a number").Err())
		in := connect(t, client, redisio.Config{})
		check(in, 1, 7) // Redis does not know the script yet
		if largest := check(in, 2, 7); largest < len(keys)/6 {
			t.Errorf("the largest call had %d keys", largest)
		}
		return in
	}
	eachServer(t, func(t *testing.T, s redistest.Server) { shares(t, redistest.Client(t, s.Addr())) })

	inParallel(t, "cluster", func(t *testing.T) {
		g, ctx := redistest.Cluster(t), t.Context()
		in := shares(t, g.Client())

		// A key that has moved gives ASK, and MOVED once its slot has.
		moving, from := keys[20], g.ShardOf(keys[20])
		source, target := redistest.Client(t, g.Masters[from].Addr()), redistest.Client(t, g.Masters[(from+1)%3].Addr())
		slot, targetID := source.ClusterKeySlot(ctx, moving).Val(), target.ClusterMyID(ctx).Val()
		must(t, target.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", source.ClusterMyID(ctx).Val()).Err())
		must(t, source.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", targetID).Err())
		must(t, source.Migrate(ctx, "127.0.0.1", portOf(target.Options().Addr), moving, 0, ample).Err())
		check(in, 3, 7)
		for _, node := range []*redis.Client{target, source} {
			must(t, node.Do(ctx, "CLUSTER", "SETSLOT", slot, "NODE", targetID).Err())
		}
		check(in, 4, 7)
	})
}
