package limiter

import (
	"cmp"
	"context"
	_ "embed"
	"hash/fnv"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

// Without Redis each instance enforces a share of a client's limit. An even
// share is wrong for a sticky client, whose requests all reach one instance: on
// three instances it would get a third of its limit. So while Redis works, this
// file learns how each client's requests are spread over the fleet.
//
// Twice a second an instance adds each active client's requests to a count in
// Redis. What the count grew by since its last report came from other instances.
// If it added 20 and the count grew by 40 more, its share is a third. If the
// count did not grow otherwise, the client is sticky and the share is 1.
//
// Each report is also a vote on whether the load balancer keeps clients on one
// instance. The fleet's votes decide the share of a client that is new in an outage.

const (
	// maxQueued bounds the clients that wait for a report, and maxReported those in one.
	maxQueued   = 8192
	maxReported = 256
	// spreadHashSize is how many clients each of Redis's two hashes holds.
	spreadHashSize = 16_384
	// In a small Redis it is one for each spreadRoomEach bytes, so that both take about 1/20 of it.
	spreadRoomEach = 4096
	// busyStep ranks the clients of a report that cannot hold them all.
	busyStep = 8
	// A share rests on about memoryRequests of the client's requests for each instance. For a
	// busy client it rests on memoryReports, so that the order in which instances report evens out.
	memoryRequests = 32
	memoryReports  = 8
	// A client that another instance reported less than overlapFor ago uses both at once.
	overlapFor = 4 * trafficWindow

	// A random balancer too sends a few requests in a row to one instance. A client counts as
	// sticky once the odds against that are sureOdds to 1, and votes so from likelyOdds to 1.
	sureOdds   = 200
	likelyOdds = 25
	minStreak  = 3
)

var (
	//go:embed spread.lua
	spreadSource string
	spreadScript = redisio.NewScript(redislua.Clock + spreadSource)
)

// spread is what an instance knows of where one client's requests go under one
// limit. It is safe for concurrent use. A nil spread learns nothing.
type spread struct {
	rule *Rule
	id   uint64 // the same on every instance

	unreported atomic.Uint32
	queued     atomic.Bool
	// askedUntil is for a rate in an outage. It is when the client's usual share would be
	// full again, had all its requests been admitted.
	askedUntil atomic.Int64

	mu sync.Mutex
	// count is Redis's count after the last report, which added reported to it.
	count, reported uint32
	// own and others are the recent requests here and on all other instances.
	own, others float32
	// streak counts the requests in a row that came here. Those of the last report join it
	// only at the next, since other instances may have had requests that they had yet to report.
	streak, unconfirmed uint8
	reports             uint8 // up to memoryReports
	// overlaps says that the client was using other instances at the same time as this one.
	overlaps bool
}

// newSpread takes the client's suffix. Global limits have shares of their own.
func (r *Rule) newSpread(suffix string) *spread {
	if r.limit.Global {
		return nil
	}
	h := fnv.New64a()
	_, _ = h.Write([]byte(r.limit.Name + suffix))
	return &spread{rule: r, id: h.Sum64()}
}

// countRequest is called for each of the client's requests, admitted or not.
func (s *spread) countRequest() {
	if s != nil && s.rule.limiter.fleet() > 1 {
		s.unreported.Add(1)
		s.enqueue()
	}
}

func (s *spread) enqueue() {
	if s.queued.Load() || s.queued.Swap(true) {
		return
	}
	select {
	case s.rule.limiter.active <- s:
	default:
		s.queued.Store(false)
	}
}

// share is this instance's part of the client's limit. guessed says that it is
// more than an even share only because other clients are sticky.
func (s *spread) share(l *Limiter) (share float64, guessed bool) {
	fleet := float64(l.fleet())
	even, b := 1/fleet, l.balancer.Load()
	if s == nil || b == nil {
		return even, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	own := float64(s.own)
	if s.reports < memoryReports {
		// Our last report is a large part of all, and on average only half of the others have made theirs.
		own -= float64(s.reported) / 2
	}
	total := own + float64(s.others)
	expected := total * even
	// A difference is chance within two standard deviations, or the timing of reports within 30%.
	uneven := s.reports > 1 && math.Abs(own-expected) > max(2*math.Sqrt(expected), 0.3*expected)
	switch {
	case s.streakBeats(sureOdds, fleet):
		share = 1
	case !s.overlaps && b.isSticky(s.rule.family):
		share, guessed = 1, true
	case uneven && s.overlaps && own < expected:
		return max(own/total, evenPart*even), false
	case uneven && s.others > 0:
		share = own / total
	}
	// An instance that does not report takes an even share, and hides its requests from the rest.
	return max(even, share*min(1, b.reporting()/fleet)), guessed
}

// streakBeats reports whether the odds against the streak, under a random balancer, are at least those given.
func (s *spread) streakBeats(odds, fleet float64) bool {
	return s.streak >= minStreak && math.Pow(fleet, float64(s.streak-1)) >= odds
}

// worth ranks what forgetting an otherwise idle client would lose.
func (s *spread) worth() float64 {
	if s == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streak > 0 || s.overlaps || s.queued.Load() {
		return epsilon / 2
	}
	return 0
}

// learn takes Redis's answer to a report of own requests: the count before it, and how
// long ago another instance reported, which is negative if none did since this one.
func (s *spread) learn(own, before uint32, ago time.Duration) (v votes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fleet := float64(s.rule.limiter.fleet())
	lost, others := before < s.count, 0.0
	if ago >= 0 && !lost {
		others = float64(before - s.count)
	}
	if s.reports == 0 {
		others = min(others, fleet*float64(own)) // the count holds the client's whole past
	}
	confirmed := s.unconfirmed
	s.unconfirmed = uint8(min(own, math.MaxUint8))

	switch {
	case lost:
		s.unconfirmed = 0
	case others > 0:
		// A client that is spread over three instances votes on each, so each vote is a third.
		here := float64(max(own, s.reported))
		v.spread = here / (here + others)
		s.streak, s.overlaps = 0, ago < overlapFor
		if s.overlaps {
			s.unconfirmed = 0
		}
	case confirmed > 0:
		s.streak += min(confirmed, math.MaxUint8-s.streak)
		if s.streakBeats(likelyOdds, fleet) {
			v.sticky, s.overlaps = 1, false
		}
	}

	if float64(s.own+s.others) > max(memoryRequests, memoryReports*float64(own))*fleet {
		s.own, s.others = s.own/2, s.others/2
	}
	s.own, s.others = s.own+float32(own), s.others+float32(others)
	s.count, s.reported, s.reports = before+own, own, min(s.reports+1, memoryReports)
	return v
}

type report struct {
	*spread
	requests uint32
}

// dueReports empties the queue. If it holds too many, the busiest clients go first and then
// those with the lowest ids, so that all instances pick the same sample. The rest keep their counts.
func (l *Limiter) dueReports() []report {
	due := make([]report, len(l.active))
	for i := range due {
		s := <-l.active
		s.queued.Store(false)
		due[i] = report{s, s.unreported.Load()}
	}
	slices.SortFunc(due, func(a, b report) int {
		return cmp.Or(cmp.Compare(b.requests/busyStep, a.requests/busyStep), cmp.Compare(a.id, b.id))
	})
	return due[:min(len(due), maxReported)]
}

// reportSpreads makes one Redis call for all active clients, and adds their votes to counts.
func (l *Limiter) reportSpreads(counts window) {
	counts[reportingField] = 1
	due := l.dueReports()
	if len(due) == 0 {
		return
	}
	stem, size := l.link.Key(keyspace+"{traffic}:clients:"), int64(spreadHashSize)
	if most := l.link.LastServerInfo(stem).MaxMemory; most > 0 {
		size = min(size, most/spreadRoomEach)
	}
	args := []any{l.link.ID(), size}
	for i, r := range due {
		due[i].requests = r.unreported.Swap(0)
		args = append(args, strconv.FormatUint(r.id, 36), due[i].requests)
	}
	reply, err := l.link.Do(context.Background(), spreadScript.Command([]string{stem + "0", stem + "1"}, args...).Exempted()).Int64Slice()
	if err != nil || len(reply) != 2*len(due) {
		return
	}
	for i, r := range due {
		before, ago := reply[2*i], time.Duration(reply[2*i+1])*time.Millisecond
		counts.addVotes(r.rule.limit.Name, r.learn(r.requests, uint32(before), ago)) //nolint:gosec // the script wraps it
		if r.requests > 0 {
			r.enqueue() // the next report confirms this one
		}
	}
}
