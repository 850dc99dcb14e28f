package httpcache_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/redistest"
)

var promiseSeeds = flag.Uint64("seeds", 1, "how many seeds the test of the promise tries")

const members, rows, steps = 3, 4, 400

// trial plays random reads, stalls, writes and Redis faults on a fleet. Rows
// only count up, so a read is wrong if it is below its instance's floor: the
// latest write that the promise says the instance knows of.
type trial struct {
	*fleet
	random *rand.Rand
	// unfenced reads the row before the cache notes the tags' versions, not after.
	unfenced bool

	all    [members]*instance
	heard  [members]atomic.Int64
	sent   int64
	cut    *instance
	db     [rows]atomic.Int64
	floors [members][rows]int64

	reads             sync.WaitGroup
	checked, outdated atomic.Int64
}

func runTrial(f *fleet, seed uint64, unfenced bool) *trial {
	tr := &trial{fleet: f, random: rand.New(rand.NewPCG(seed, 0)), unfenced: unfenced}
	for i := range tr.all {
		tr.all[i] = f.join()
		tr.all[i].link.Subscribe("tags", func(payload string) {
			if n, err := strconv.ParseInt(payload, 10, 64); err == nil {
				tr.heard[i].Store(n)
			}
		})
	}
	for step := range steps {
		if unfenced && tr.outdated.Load() > 0 {
			break
		}
		member, row := tr.random.IntN(members), tr.random.IntN(rows)
		switch dice := tr.random.IntN(100); {
		case step%200 == 100:
			tr.cut = tr.all[member]
			tr.cut.network.Cut()
		case step%200 == 150:
			tr.mend()
		case dice < 3:
			f.redis.ScriptFlush(f.t.Context())
		case dice < 5 && tr.cut == nil:
			f.redis.FlushAll(f.t.Context())
		case dice < 8 && tr.cut != tr.all[member]:
			tr.all[member].network.Slow(time.Duration(tr.random.IntN(3)) * time.Millisecond)
		case dice < 25:
			tr.write(member, row)
		default:
			tr.read(member, row, time.Duration(tr.random.IntN(2)*tr.random.IntN(40))*time.Millisecond)
			time.Sleep(time.Millisecond)
		}
	}
	tr.reads.Wait()
	return tr
}

func (tr *trial) write(member, row int) {
	value, writer := tr.db[row].Add(1), tr.all[member]
	shared := writer.invalidate(fmt.Sprint(row))
	tr.floors[member][row] = value
	tr.read(member, row, 0)
	if shared && writer != tr.cut {
		tr.awaitBroadcasts()
		for i, in := range tr.all {
			if in != tr.cut {
				tr.floors[i][row] = value
			}
		}
	}
}

// awaitBroadcasts stands for the promise's 100 ms, with no clock to be late.
func (tr *trial) awaitBroadcasts() {
	tr.sent++
	for i, in := range tr.all {
		redistest.Eventually(tr.t, "a broadcast", func() bool {
			tr.redis.Publish(tr.t.Context(), in.link.Channel("tags"), tr.sent)
			return in == tr.cut || tr.heard[i].Load() == tr.sent
		})
	}
}

func (tr *trial) mend() {
	tr.cut.cutOff()
	tr.cut.reconnect()
	tr.cut = nil
	tr.awaitBroadcasts()
	// Every copy is checked before Redis can be flushed again: an invalidation
	// that was both unheard and lost is outside the promise. The second round is
	// for the fills that were under way during the first.
	for range 2 {
		for i := range tr.all {
			for row := range rows {
				tr.floors[i][row] = tr.db[row].Load()
				tr.read(i, row, 0)
			}
		}
		tr.reads.Wait()
	}
}

// read checks one request. Odd rows are tagged by their handler, even ones by the route.
func (tr *trial) read(member, row int, stall time.Duration) {
	floor, early := tr.floors[member][row], tr.db[row].Load()
	c := calling(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value := early
		if !tr.unfenced {
			value = tr.db[row].Load()
			time.Sleep(stall)
		}
		httpcache.AddTags(r.Context(), fmt.Sprint(row))
		fmt.Fprint(w, value)
	}), fmt.Sprint(row))
	if row%2 == 1 {
		c.miss.Tags = []string{"other"}
	}
	tr.reads.Go(func() {
		if tr.unfenced {
			time.Sleep(stall)
		}
		got := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = c.serve(tr.all[member].route, w, r) // an error leaves no number
		}), request(http.MethodGet, fmt.Sprint("/", row)))
		value, err := strconv.ParseInt(got.Body.String(), 10, 64)
		if tr.checked.Add(1); err != nil {
			tr.t.Errorf("instance %d had no answer for row %d", member, row)
		} else if value < floor {
			tr.outdated.Add(1)
		}
	})
}

func TestThePromise(t *testing.T) {
	for seed := range *promiseSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			eachFleet(t, withStaleCopies, func(t *testing.T, f *fleet) {
				if tr := runTrial(f, seed, false); tr.outdated.Load() > 0 {
					t.Errorf("%d of %d reads had an old value", tr.outdated.Load(), tr.checked.Load())
				}
			})
		})
	}
}

func TestThePromiseIsBrokenWithoutTheFence(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		for seed := range uint64(10) {
			if tr := runTrial(newFleet(t, server, withStaleCopies), seed, true); tr.outdated.Load() > 0 {
				t.Logf("%d of %d reads had an old value", tr.outdated.Load(), tr.checked.Load())
				return
			}
			redistest.Client(t, server.Addr()).FlushAll(t.Context())
		}
		t.Error("the checker found no old value")
	})
}
