package bloom

import (
	"context"
	"crypto/rand"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/wait"
)

const (
	addBatch = 128     // ids in one call
	maxOwed  = 100_000 // past this, a rebuild stands in for the additions
)

// fleetStore keeps the filter in Redis. All of a filter's keys share a cluster
// slot, so one script can check the state and the bits together.
type fleetStore struct {
	cfg      Config
	link     *redisio.Link
	stateKey string
	member   string
	wake     chan struct{}
	stop     func()

	// beating is held across a heartbeat or a claim, and is taken before mu.
	beating sync.Mutex

	mu   sync.Mutex
	view view
	debt debt
	// promised is when every lease that was asked for, granted or not, has ended.
	promised time.Time
	// fence is when the last era's lease ends. Until then a deposed master may
	// still be refusing ids for other instances.
	fence time.Time
	// reported is whether any addition was made in this era. If the era ends,
	// it may have gone to a deposed master after the new one's listing began.
	reported bool
	lost     layout // a generation found to lack a chunk
	build    *build // this instance's, once claimed
	inTouch  time.Time
	departed bool
}

// debt is what Redis has yet to be told.
type debt struct {
	digests []digest
	unnamed int           // additions that only a rebuild can make
	paid    chan struct{} // nil when nothing is owed
}

func (d *debt) incur(digests []digest, unnamed int) {
	if len(d.digests)+len(digests) > maxOwed {
		digests, unnamed = nil, 1
	}
	d.digests = append(d.digests, digests...)
	d.unnamed += unnamed
	if d.paid == nil {
		d.paid = make(chan struct{})
	}
}

func join(cfg Config) *fleetStore {
	s := &fleetStore{
		cfg:      cfg,
		link:     cfg.Link,
		stateKey: cfg.Link.Key("filter:{" + url.QueryEscape(cfg.Name) + "}"),
		member:   rand.Text()[:16],
		wake:     make(chan struct{}, 1),
	}
	ctx, cancel := context.WithCancel(context.Background())
	_ = s.settle(ctx) // the heartbeat tries again
	var running sync.WaitGroup
	running.Go(func() { s.keepLease(ctx) })
	s.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		s.mu.Lock()
		s.departed = true
		s.mu.Unlock()
		if err := s.settle(context.Background()); err != nil {
			cfg.Logger.Warn("could not leave the existence filter; the fleet will take this instance for cut off", "error", err)
		}
	})
	return s
}

func (s *fleetStore) close() { s.stop() }

func (s *fleetStore) look() (v view, owing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view, s.debt.paid != nil
}

func (s *fleetStore) status() Status {
	v, owing := s.look()
	status := Status{Building: v.next.exists(), Silent: v.silent()}
	if v.current.exists() {
		status.Complete = !owing && status.Silent == 0 && v.fresh()
		status.IDs, status.Bytes, status.BuiltAt = v.ids, v.current.bytes(), v.local(v.built)
	}
	return status
}

func (s *fleetStore) absent(ctx context.Context, d digest) bool {
	v, owing := s.look()
	if owing || !v.fresh() {
		return false
	}
	generation := v.current
	for tries := 0; tries < 2 && generation.exists(); tries++ {
		keys := []string{s.chunkKey(generation, generation.chunkOf(d))}
		reply, err := s.link.Do(ctx, s.command(checkScript, v, keys, generation.String(), bitList(generation, d))).StringSlice()
		if err != nil || len(reply) == 0 {
			return false
		}
		switch reply[0] {
		case answerAbsent:
			return true
		case answerMoved:
			generation = parseLayout(reply[len(reply)-1])
			wait.Wake(s.wake)
			continue
		case answerLost:
			s.mu.Lock()
			s.lost = generation
			s.mu.Unlock()
			wait.Wake(s.wake)
		}
		break
	}
	return false
}

func (s *fleetStore) add(ctx context.Context, digests []digest) {
	if sent := s.send(ctx, digests); sent < len(digests) {
		s.owe(ctx, digests[sent:], 0)
	}
	s.awaitFence()
}

func (s *fleetStore) distrust(ctx context.Context) {
	s.owe(ctx, nil, 1)
	s.awaitFence()
}

// send adds ids to both generations, and returns how many it got through.
func (s *fleetStore) send(ctx context.Context, digests []digest) (sent int) {
	for batch := range slices.Chunk(digests, addBatch) {
		v, _ := s.look()
		var keys []string
		args := []any{v.current.String(), v.next.String()}
		for _, generation := range []layout{v.current, v.next} {
			if !generation.exists() {
				continue
			}
			for _, d := range batch {
				keys = append(keys, s.chunkKey(generation, generation.chunkOf(d)))
				args = append(args, bitList(generation, d))
			}
		}
		if done, _ := s.write(ctx, addScript, v, keys, args...); !done {
			break
		}
		sent += len(batch)
	}
	return sent
}

// owe records a debt, which stops the lease's renewal, and returns when the
// debt is paid or the lease is over: either way nobody refuses the ids.
func (s *fleetStore) owe(ctx context.Context, digests []digest, unnamed int) {
	s.mu.Lock()
	s.debt.incur(digests, unnamed)
	paid, lapses, departed := s.debt.paid, s.promised, s.departed
	s.mu.Unlock()

	if departed {
		if err := s.settle(ctx); err != nil {
			s.cfg.Logger.Error("an id was added to a closed existence filter and did not reach Redis", "error", err)
		}
		return
	}
	wait.Wake(s.wake)
	select {
	case <-paid:
	case <-time.After(time.Until(lapses)):
	}
}

func (s *fleetStore) awaitFence() {
	s.mu.Lock()
	fence := s.fence
	s.mu.Unlock()
	time.Sleep(time.Until(fence))
}

func (s *fleetStore) command(script *redisio.Script, v view, chunkKeys []string, args ...any) redisio.Command {
	return script.Command(append([]string{s.stateKey}, chunkKeys...), append([]any{s.member, v.era, v.writes}, args...)...)
}

// write runs a script that answers with this member's count of writes, or refuses with 0.
func (s *fleetStore) write(ctx context.Context, script *redisio.Script, v view, chunkKeys []string, args ...any) (done bool, err error) {
	call := s.command(script, v, chunkKeys, args...)
	call.Exempt = true
	writes, err := s.link.Do(ctx, call).Int64()
	if err != nil || writes == 0 {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.view.era != v.era {
		return false, nil
	}
	s.view.writes = max(s.view.writes, writes)
	s.reported = s.reported || script == addScript
	return true, nil
}

func (s *fleetStore) chunkKey(generation layout, chunk int) string {
	return s.stateKey + ":" + strconv.FormatUint(generation.seed, 16) + ":" + strconv.Itoa(chunk)
}

// keyLifetime, in ms, lets a generation outlast the wait for the next and its build.
func (s *fleetStore) keyLifetime() int64 { return 3 * s.cfg.buildLimit().Milliseconds() }

func bitList(generation layout, d digest) []byte {
	list := make([]byte, 0, 7*generation.probes)
	for bit := range generation.bitsOf(d) {
		list = append(strconv.AppendInt(list, int64(bit), 10), ' ')
	}
	return list
}
