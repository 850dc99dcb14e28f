package limiter

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

const (
	callIDSize = 10
	// maxUnconfirmed is how many unanswered calls a counter remembers. Redis remembers as many.
	maxUnconfirmed = 8
	// counterGrace keeps a period's count in Redis for instances whose clocks are behind.
	counterGrace = time.Hour
)

var (
	//go:embed counter.lua
	counterSource string
	counterScript = redislink.NewScript(counterSource)
)

// command runs counter.lua. It expects mu to be held, as all methods in this file do.
func (c *counter) command(operation, id string, args ...any) redislink.Command {
	life := time.Until(time.Unix(0, c.ends)) + counterGrace
	return counterScript.Command([]string{c.redisKey}, append([]any{operation, id, max(1, life.Milliseconds())}, args...)...)
}

func newCallID() string { return rand.Text()[:callIDSize] }

// exchange settles the balance with Redis, and leases from least to most tokens
// if the quota has them. It releases the lock meanwhile.
func (c *counter) exchange(ctx context.Context, quota, least, most int) bool {
	l, id, period := c.rule.limiter, newCallID(), c.first
	mayCreate := c.history != "" || l.hasRoom(c.redisKey, c.calls.keyless)
	call := c.command("exchange", id, c.history, mayCreate, -c.balance, least, most, quota, c.unconfirmed)
	c.sending, c.balance = c.balance, 0

	var history, outcome string
	var taken, returned, granted int
	ok := c.calls.run(l, func() error {
		reply, err := l.link.Do(ctx, call).StringSlice()
		if err != nil {
			return err
		}
		if len(reply) != 5 {
			return fmt.Errorf("limiter: unexpected reply %q", reply)
		}
		history, outcome = reply[0], reply[4]
		_, err = fmt.Sscan(reply[1]+" "+reply[2]+" "+reply[3], &taken, &returned, &granted)
		return err
	})
	if period != c.first {
		return ok
	}
	if !ok {
		c.balance, c.sending = c.balance+c.sending, 0
		c.unconfirmed = c.unconfirmed[:min(len(c.unconfirmed), (maxUnconfirmed-1)*(callIDSize+1))] + id + " "
		l.behind.Store(true)
		return false
	}
	c.calls.keyless = outcome == "no room"
	if c.calls.keyless {
		c.balance, c.sending, c.unconfirmed = c.balance+c.sending, 0, ""
		return true
	}
	if outcome == "created" {
		l.noteKey(counterBytes, time.Until(time.Unix(0, c.ends))+counterGrace)
	}
	c.history, c.taken, c.returned = history, taken, returned
	c.balance, c.sending, c.unconfirmed = c.balance+granted, 0, ""
	if c.calls.last >= c.calls.settledAt {
		c.agreed, c.alone = taken-returned, 0
	}
	if most > 0 {
		c.calls.note(granted > 0)
	}
	return true
}

// report gives Redis the balance, or leaves it for when Redis is back.
func (c *counter) report(ctx context.Context) {
	if c.unsent() && c.rule.limiter.link.Healthy(c.redisKey) && c.calls.free() && c.unsent() {
		c.exchange(ctx, 0, 0, 0)
	}
	if c.unsent() {
		c.rule.limiter.behind.Store(true)
	}
}
