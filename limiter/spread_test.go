package limiter

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

func (f fleet) with(t *testing.T, limit Limit) (other fleet) {
	for _, r := range f {
		other = append(other, newRule(t, r.limiter, limit))
	}
	return other
}

// admittedInTurn asks each instance in turn, n times in all.
func (f fleet) admittedInTurn(key string, n int) (count int) {
	for i := range n {
		count += admitted(f[i%len(f)], key, 1)
	}
	return count
}

func TestEachKindOfLimitLearnsWhereItsClientsGo(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		rates := newFleet(t, s.Addr(), 3, Limit{Name: "rate", Rate: Rate{42, day}})
		quotas := rates.with(t, Limit{Name: "quota", Quota: Quota{42, Month}})
		slots := rates.with(t, Limit{Name: "slots", Concurrency: 30})
		for _, f := range []fleet{rates, quotas, slots} {
			for i := range 12 {
				for key, r := range map[string]*Rule{"a": f[0], "b": f[1], "c": f[2], "spread": f[i%3]} {
					spend(r, key, 1, 1)
				}
			}
		}
		for _, r := range rates {
			redistest.Eventually(t, "the fleet's votes", func() bool {
				b := r.limiter.balancer.Load()
				return b != nil && b.reporting() == 3 && b.all.sticky > 8
			})
		}
		redistest.CheckKeys(t, redistest.Client(t, s.Addr()), "snowshed")
		s.Kill()
		rates.awaitHealth(t, false)

		for _, f := range []fleet{rates, quotas, slots} {
			name := f[0].limit.Name
			if got := admitted(f[0], "a", 40); got != 30 {
				t.Errorf("%s: a sticky client got %d, want the 30 that it had left", name, got)
			}
			if got := admitted(f[1], "new", 28); got != 28 {
				t.Errorf("%s: a new client got %d of 28", name, got)
			}
			// Two instances have not heard of the last requests, and each may round up.
			if got := f.admittedInTurn("spread", 90); got < 30 || got > 32 {
				t.Errorf("%s: a client that uses every instance got %d, want 30 to 32", name, got)
			}
		}
	})
}

// simulation runs a fleet in simulated time. Its Redis holds only the counts of spread.lua, and no bucket.
type simulation struct {
	fleet
	random *rand.Rand
	counts map[uint64]simulatedCount
}

type simulatedCount struct {
	count uint32
	last  *Rule
	at    time.Time
}

// visitor sends perSecond requests a second, to its home or else to any instance.
type visitor struct {
	key       string
	perSecond int
	home      int
}

const anywhere = -1

// newSimulation takes the links of a real fleet whose Redis has died.
func newSimulation(t *testing.T, links []*redisio.Link, seed uint64) *simulation {
	s := &simulation{random: rand.New(rand.NewPCG(seed, 2)), counts: map[uint64]simulatedCount{}}
	for _, link := range links {
		l := newLimiter(t, Config{})
		l.link, l.active = link, make(chan *spread, maxQueued)
		s.fleet = append(s.fleet, newRule(t, l, Limit{Name: "api", Rate: perSecond(30), Burst: 10}))
	}
	return s
}

func (s *simulation) pick(v visitor) *Rule {
	if v.home == anywhere {
		return s.fleet[s.random.IntN(len(s.fleet))]
	}
	return s.fleet[v.home%len(s.fleet)]
}

// play calls send for each request of d.
func (s *simulation) play(d time.Duration, visitors []visitor, send func(*Rule, visitor)) {
	const step = 5 * ms
	for at := time.Duration(0); at < d; at += step {
		time.Sleep(step)
		for _, v := range visitors {
			sentBy := func(t time.Duration) int64 { return int64(t) * int64(v.perSecond) / int64(time.Second) }
			for range sentBy(at+step) - sentBy(at) {
				send(s.pick(v), v)
			}
		}
	}
}

// learn runs the time in which Redis works.
func (s *simulation) learn(d time.Duration, visitors ...visitor) {
	for range d / trafficWindow {
		s.play(trafficWindow, visitors, func(r *Rule, v visitor) {
			b := r.bucket(v.key)
			b.spread.countRequest()
			if v.perSecond > r.limit.Rate.Count {
				b.demand.contendedUntil = r.limiter.now() + leaseLife
			}
		})
		totals := window{reportingField: int64(len(s.fleet))}
		for _, i := range s.random.Perm(len(s.fleet)) {
			s.report(s.fleet[i], totals)
		}
		for _, r := range s.fleet {
			r.limiter.noteRedisReached()
			r.limiter.learnTraffic(nil, totals)
		}
	}
}

func (s *simulation) report(r *Rule, totals window) {
	for _, due := range r.limiter.dueReports() {
		before, own, ago := s.counts[due.id], due.unreported.Swap(0), time.Duration(-1)
		if before.last != nil && before.last != r {
			ago = time.Since(before.at)
		}
		totals.addVotes("api", due.learn(own, before.count, ago))
		if own > 0 {
			s.counts[due.id] = simulatedCount{before.count + own, r, time.Now()}
			due.enqueue()
		}
	}
}

// outage returns the requests a second that each visitor gets, once its bursts are spent.
func (s *simulation) outage(t *testing.T, visitors ...visitor) map[string]float64 {
	const measured = 10 * time.Second
	got := map[string]float64{}
	s.play(3*time.Second, visitors, func(r *Rule, v visitor) { r.Allow(t.Context(), v.key) })
	s.play(measured, visitors, func(r *Rule, v visitor) { got[v.key] += float64(admitted(r, v.key, 1)) / measured.Seconds() })
	return got
}

func TestSharesFollowTheBalancer(t *testing.T) {
	t.Parallel()
	for _, size := range []int{3, size(10, 30)} {
		link := newInstance(t, redistest.FreeAddr(t), redislink.Config{Instances: size}, Limit{Rate: perSecond(1)}).limiter.link
		redistest.Eventually(t, "the link to give Redis up", func() bool { return !link.Status().Healthy })
		links := make([]*redisio.Link, size)
		for i := range links {
			links[i] = link
		}
		sticky := []visitor{{"a", 20, 0}, {"b", 20, 1}, {"quiet", 2, 2}}
		flood := 40 * size

		for name, c := range map[string]struct {
			before, during []visitor
			want           map[string]float64
		}{
			"sticky and spread clients": {
				before: append([]visitor{{"flood", 120, anywhere}, {"sticky flood", 60, 0}}, sticky...),
				during: []visitor{{"a", 20, 0}, {"quiet", 20, 2}, {"b", 20, 2}, {"new", 20, 1}, {"flood", 120, anywhere}, {"sticky flood", 60, 0}},
				want:   map[string]float64{"a": 20, "quiet": 20, "b": 20, "new": 20, "flood": 30, "sticky flood": 30},
			},
			"floods that begin in the outage": {
				before: sticky,
				during: []visitor{{"a", 2 * flood, anywhere}, {"new", 2 * flood, anywhere}},
				want:   map[string]float64{"a": 30, "new": 30},
			},
			"a balancer that spreads each request": {
				before: []visitor{{"a", 20, anywhere}, {"b", 20, anywhere}, {"quiet", 2, anywhere}},
				during: []visitor{{"a", 120, anywhere}, {"new", 120, anywhere}},
				want:   map[string]float64{"a": 30, "new": 30},
			},
			"instances that never reached Redis": {
				during: []visitor{{"a", 20, 0}, {"flood", flood, anywhere}},
				want:   map[string]float64{"a": 20, "flood": 30},
			},
		} {
			t.Run(name+" on "+strconv.Itoa(size), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newSimulation(t, links, 1)
					if c.before != nil {
						s.learn(8*time.Second, c.before...)
					}
					got := s.outage(t, c.during...)
					t.Log("a second:", got)
					for key, want := range c.want {
						tolerance := 0.01
						if want == 30 {
							tolerance = 0.15
						}
						if ratio := got[key] / want; ratio < 1-tolerance || ratio > 1+tolerance {
							t.Errorf("%s got %.1f requests a second, want %v", key, got[key], want)
						}
					}
				})
			})
		}
	}
}
