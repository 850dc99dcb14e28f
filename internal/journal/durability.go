package journal

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

const (
	inspectEvery   = time.Minute
	confirmTimeout = 2 * time.Second // longer than "appendfsync everysec" takes
)

// Durability is how far an entry must have got before it counts as stored.
type Durability struct {
	// Replicas is how many replicas must have it.
	Replicas int
	// AOF says that it must be on disk, at the master and at those replicas.
	AOF bool
}

// barriers lets all who wait share one WAIT, since each takes up a connection.
type barriers struct {
	mu   sync.Mutex
	next map[Durability]*barrier // not yet sent, so it covers whoever joins it
	last map[Durability]*barrier
}

type barrier struct {
	done chan struct{}
	err  error
}

func (bs *barriers) pass(d Durability, wait func() error) error {
	bs.mu.Lock()
	if b := bs.next[d]; b != nil {
		bs.mu.Unlock()
		<-b.done
		return b.err
	}
	if bs.next == nil {
		bs.next, bs.last = map[Durability]*barrier{}, map[Durability]*barrier{}
	}
	b, before := &barrier{done: make(chan struct{})}, bs.last[d]
	bs.next[d], bs.last[d] = b, b
	bs.mu.Unlock()

	defer close(b.done)
	if before != nil {
		<-before.done
	}
	bs.mu.Lock()
	delete(bs.next, d)
	bs.mu.Unlock()
	b.err = wait()
	return b.err
}

func (j *Journal) confirm(id string, d Durability) error {
	if d == (Durability{}) {
		return nil
	}
	if err := j.awaitDurable(d); err != nil {
		return err
	}
	// After a failover, it is another server that has confirmed.
	state, _, err := j.Lookup(id)
	if err == nil && state == Unknown {
		return fmt.Errorf("%w: the entry was lost in a failover", redislink.ErrUnavailable)
	}
	return err
}

// confirmRuns reports whether the job's runs will come again as they are, after a failover too.
func (b *job) confirmRuns() bool {
	if b.cfg.RunDurability == (Durability{}) {
		return true
	}
	if b.awaitDurable(b.cfg.RunDurability) != nil {
		return false
	}
	held, _ := b.renew() // a server that never heard of the claim does not hold its lease
	return held
}

func (j *Journal) awaitDurable(d Durability) error {
	return j.barriers.pass(d, func() error {
		err := j.link.AwaitDurable(j.key("barrier"), d.Replicas, d.AOF, confirmTimeout)
		j.noteConfirmation(err)
		return err
	})
}

func (j *Journal) noteConfirmation(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil && j.server.unconfirmed == nil {
		j.log.Error("writes are refused, as Redis does not confirm them", "journal", j.cfg.Name, "error", err)
	}
	j.server.unconfirmed = err
}

// serverInfo is what Redis has said of its own settings.
type serverInfo struct {
	at          time.Time
	maxMemory   int64
	warnings    []string
	unconfirmed error
}

func (j *Journal) inspectServer() {
	j.mu.Lock()
	current := time.Since(j.server.at) < inspectEvery && j.server.at.After(j.view.failedAt)
	j.mu.Unlock()
	if current {
		return
	}
	info, err := j.do("info").Text()
	fields := map[string]string{}
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	var warnings []string
	if fields["aof_enabled"] == "0" {
		warnings = append(warnings, "Redis has no append-only file, so a restart loses the journal; set appendonly yes")
	}
	if policy := fields["maxmemory_policy"]; strings.HasPrefix(policy, "allkeys-") {
		warnings = append(warnings, "Redis may evict the journal under "+policy+"; set maxmemory-policy volatile-lru")
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if j.server.at = time.Now(); unavailable(err) {
		return
	}
	for _, warning := range warnings {
		if !slices.Contains(j.server.warnings, warning) {
			j.log.Warn(warning, "journal", j.cfg.Name)
		}
	}
	j.server.warnings = warnings
	j.server.maxMemory, _ = strconv.ParseInt(fields["maxmemory"], 10, 64)
}

// Warnings says why Redis could lose entries, or refuses them. It makes no call to Redis.
func (j *Journal) Warnings() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	warnings := slices.Clone(j.server.warnings)
	if err := j.server.unconfirmed; err != nil {
		warnings = append(warnings, "Redis does not confirm writes: "+err.Error())
	}
	return warnings
}
