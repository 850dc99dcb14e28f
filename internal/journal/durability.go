package journal

import (
	"fmt"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/redisinfo"
	"github.com/snowshed/snowshed/redislink"
)

const confirmTimeout = 2 * time.Second // longer than "appendfsync everysec" takes

// Durability is how far an entry must have got before it counts as stored.
type Durability = redisinfo.Durability

func (j *Journal) serverInfo() redislink.ServerInfo { return j.link.ServerInfo(j.key("lanes")) }

// confirmations fills in the replicas that must have a new entry. One that has just left still counts.
func confirmations(info redislink.ServerInfo, d Durability) Durability {
	if d.Replicas == 0 && !d.Volatile {
		d.Replicas = max(info.Confirmations(d), info.RecentReplicas)
	}
	return d
}

// require returns what must confirm a new entry, or why the server cannot be trusted with it.
func require(info redislink.ServerInfo, asked Durability) (Durability, error) {
	needed := confirmations(info, asked)
	if info.At.IsZero() {
		return needed, redislink.ErrUnavailable
	}
	if refusal := info.Refusal(needed); refusal != "" {
		return needed, fmt.Errorf("%w: %s", redislink.ErrUnavailable, refusal)
	}
	return needed, nil
}

// refusal says why a lane takes no entries from a Redis that answers. It is empty if it takes them.
func (j *Journal) refusal(info redislink.ServerInfo, lane string) string {
	asked, takesEntries := j.cfg.Durability(lane)
	if !takesEntries || info.At.IsZero() {
		return ""
	}
	return info.Refusal(confirmations(info, asked))
}

// logRefusals logs each change in whether the lanes take entries.
func (j *Journal) logRefusals(info redislink.ServerInfo, lanes []string) {
	for _, name := range lanes {
		if _, takesEntries := j.cfg.Durability(name); !takesEntries {
			continue
		}
		refusal := j.refusal(info, name)
		j.mu.Lock()
		l := j.lane(name)
		changed := refusal != l.refusal
		l.refusal = refusal
		j.mu.Unlock()
		if changed && refusal != "" {
			j.log.Error("no write is accepted for later", "journal", name, "reason", refusal)
		} else if changed {
			j.log.Info("writes are accepted for later again", "journal", name)
		}
	}
}

// Warnings says why a lane's entries are refused. It makes no call to Redis.
func (j *Journal) Warnings(lane string) []string {
	if refusal := j.refusal(j.link.LastServerInfo(j.key("lanes")), lane); refusal != "" {
		return []string{refusal}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.unconfirmed != nil && time.Since(j.unconfirmedAt) < time.Minute {
		return []string{"Redis does not confirm writes: " + j.unconfirmed.Error()}
	}
	return nil
}

func (j *Journal) confirmStored(id string, d Durability) error {
	if !needsWait(d) {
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

func needsWait(d Durability) bool { return d.Replicas > 0 || d.AOF }

func (j *Journal) awaitDurable(d Durability) error {
	return j.barriers.pass(d, func() error {
		err := j.link.AwaitDurable(j.key("barrier"), d.Replicas, d.AOF, confirmTimeout)
		j.mu.Lock()
		defer j.mu.Unlock()
		if err != nil && j.unconfirmed == nil {
			j.log.Error("writes are refused, as Redis does not confirm them", "journal", j.cfg.Name, "error", err)
		}
		j.unconfirmed, j.unconfirmedAt = err, time.Now()
		return err
	})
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
