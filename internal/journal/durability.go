package journal

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redisinfo"
	"github.com/snowshed/snowshed/internal/redisio"
)

const confirmTimeout = 2 * time.Second // longer than "appendfsync everysec" takes

// Durability is how far an entry must have got before it counts as stored.
type Durability = redisinfo.Durability

func (j *Journal) serverInfo() redisio.ServerInfo { return j.link.ServerInfo(j.key("lanes")) }

// confirmations fills in the replicas that must have a new entry. One that has just left still counts.
func confirmations(info redisio.ServerInfo, d Durability) Durability {
	if d.Replicas == 0 && !d.Volatile {
		d.Replicas = max(info.Confirmations(d), info.RecentReplicas)
	}
	return d
}

// require returns what must confirm a new entry, or why the server cannot be trusted with it.
func require(info redisio.ServerInfo, asked Durability) (Durability, error) {
	needed := confirmations(info, asked)
	if info.At.IsZero() {
		return needed, redisio.ErrUnavailable
	}
	if refusal := info.Refusal(needed); refusal != "" {
		return needed, fmt.Errorf("%w: %s", redisio.ErrUnavailable, refusal)
	}
	return needed, nil
}

// refusalOf says why a Redis that answers takes no entries on these terms. It is empty if it takes them.
func refusalOf(info redisio.ServerInfo, terms Terms) string {
	if terms.Max == 0 || info.At.IsZero() {
		return ""
	}
	return info.Refusal(confirmations(info, terms.Durability))
}

// logRefusals logs each change in whether the lanes take entries.
func (j *Journal) logRefusals(info redisio.ServerInfo, lanes []string) {
	for _, name := range lanes {
		refusal := refusalOf(info, j.cfg.Terms(name))
		switch before := j.refusals[name]; {
		case refusal == before:
		case refusal != "":
			j.refusals[name] = refusal
			j.log.Error("no write is accepted for later", "journal", name, "reason", refusal)
		default:
			delete(j.refusals, name)
			j.log.Info("writes are accepted for later again", "journal", name)
		}
	}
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
		return fmt.Errorf("%w: the entry was lost in a failover", redisio.ErrUnavailable)
	}
	return err
}

func needsWait(d Durability) bool { return d.Replicas > 0 || d.AOF }

// A barrier lets all who wait for one Durability share a WAIT, since each takes up a connection.
// They take turns in order of arrival. A wait that began after one of them came covers that one too.
type barrier struct {
	turn  chan struct{}
	waits atomic.Int64 // how many have begun
	err   error        // of the last
}

func (j *Journal) awaitDurable(d Durability) error {
	j.mu.Lock()
	b := j.barriers[d]
	if b == nil {
		b = &barrier{turn: make(chan struct{}, 1)}
		j.barriers[d] = b
	}
	j.mu.Unlock()

	before := b.waits.Load()
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	if !b.waits.CompareAndSwap(before, before+1) {
		return b.err
	}
	b.err = j.link.AwaitDurable(j.key("barrier"), d.Replicas, d.AOF, confirmTimeout)

	j.mu.Lock()
	defer j.mu.Unlock()
	if b.err != nil && j.unconfirmed == nil {
		j.log.Error("writes are refused, as Redis does not confirm them", "journal", j.cfg.Name, "error", b.err)
	}
	j.unconfirmed, j.unconfirmedAt = b.err, time.Now()
	return b.err
}
