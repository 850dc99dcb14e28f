package limiter

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

var (
	//go:embed adjust.lua
	adjustSource string
	adjustScript = redisio.NewScript(redislua.Clock + adjustSource)
)

// standing is a bucket as Redis has it.
type standing struct {
	level float64
	// counted is the time until it would be full if only settled requests had been charged.
	counted time.Duration
	debt    time.Duration // the time until its debt is repaid
	stamp   string        // the bucket's stored value, which changes with each charge
	carried bool          // a "carry" operation brought something new
}

// adjustment is one operation of adjust.lua on the bucket at key.
func (r *Rule) adjustment(key, operation string, args ...any) redisio.Command {
	// The bucket's whole key is the hash tag of its notes, which puts both in one Cluster slot.
	notes := r.limiter.link.Key(keyspace + "notes:{" + key + "}")
	return adjustScript.Command([]string{key, notes}, append([]any{operation, r.seconds(r.burst), r.slack().Seconds()}, args...)...)
}

// seconds is the time that tokens take to refill, which is how Redis counts them.
func (r *Rule) seconds(tokens float64) float64 { return tokens * r.interval / float64(time.Second) }

// slack is how far below empty leases and lines can leave a bucket.
func (r *Rule) slack() time.Duration { return time.Duration(r.family.longestWait.Load()) + 2*leaseLife }

func (r *Rule) standing(reply *redis.Cmd) (got standing, err error) {
	var full, counted, debt float64
	err = scan(reply, &full, &counted, &debt, &got.stamp, &got.carried)
	duration := func(seconds float64) time.Duration {
		return time.Duration(min(seconds*float64(time.Second), float64(2*maxRefill)))
	}
	got.level, got.counted, got.debt = r.levelIfFullIn(duration(full)), duration(counted), duration(debt)
	return got, err
}

// scan reads the first values of a script's reply.
func scan(reply *redis.Cmd, into ...any) error {
	values, err := reply.Slice()
	if err == nil && len(values) < len(into) {
		return fmt.Errorf("limiter: unexpected reply %v", values)
	}
	for i := 0; err == nil && i < len(into); i++ {
		err = redis.NewStringResult(fmt.Sprint(values[i]), nil).Scan(into[i])
	}
	return err
}

// sync implements kind.
func (b *bucket) sync(ctx context.Context) bool {
	b.advance(b.rule.limiter.now())
	return b.carry(ctx) && b.exchange(ctx, false)
}

// exchange is how the mirror and Redis agree on anything but a plain charge. It
// sends the account's debts and refunds, and takes Redis's level into the mirror.
//
// A mirror that has been spent from under a share, or whose bucket Redis has lost, is
// written back whole. That only raises what Redis has, so several instances can do it.
func (b *bucket) exchange(ctx context.Context, lost bool) bool {
	r, writeBack := b.rule, "missing"
	if b.shareCost > 0 {
		writeBack = "always"
	} else if lost {
		writeBack = "lost"
	}
	level, shareCost, wasOverLimit := b.level, b.shareCost, b.wasOverLimit
	b.leaveShare()
	overdrawn := b.level - level
	var owed, counted, newlyCounted float64
	if a := b.account; a != nil {
		counted = max(0, a.countedUntil-b.at).Seconds()
		if writeBack == "missing" { // otherwise they go with the mirror, which holds both
			owed, newlyCounted = r.seconds(a.owed), r.seconds(float64(a.unsentCounted))
		}
		a.owed, a.unsentCounted = 0, 0
	}
	// Redis looks this far back for changes that the mirror has missed. It allows for the time that calls are on their way.
	age := b.at - b.answeredAt + leaseSpan
	resume := max(0, b.level) / float64(r.limiter.fleet())
	call := r.adjustment(b.redisKey, "exchange", writeBack, r.seconds(r.burst-b.level)-owed, counted-newlyCounted, age.Seconds(),
		owed, newlyCounted, maxDebt.Seconds(), r.seconds(r.burst-resume))

	var got standing
	if !b.run(func() (err error) {
		got, err = r.standing(r.limiter.link.Do(ctx, call))
		return err
	}) {
		// The share goes on as it was. Otherwise each failed call would forgive what it has overdrawn.
		b.level, b.shareCost, b.wasOverLimit = b.level-overdrawn, max(b.shareCost, shareCost), b.wasOverLimit || wasOverLimit
		// The call may have run, and sending it again could charge or refund twice. Writing the mirror back is safe.
		if writeBack != "missing" || owed > 0 {
			b.markDiverged()
		}
		return false
	}
	if got.debt > 0 || b.account != nil {
		a := b.openAccount()
		a.countedUntil, a.countedAsOf = b.at+got.counted+r.timeFor(float64(a.unsentCounted)), b.calls
		a.debtEnds = b.at + min(got.debt, r.timeFor(-got.level))
	}
	b.agree(got.level)
	return true
}

// agree takes Redis's level into the mirror, unless that has been spent from under a share meanwhile.
func (b *bucket) agree(level float64) {
	b.answeredAt = b.at
	if level -= b.account.unsentTokens(); b.shareCost == 0 || level < b.level {
		b.level = level
	}
}

// markDiverged notes that Redis may lack some of what the mirror holds.
func (b *bucket) markDiverged() {
	b.shareCost = max(b.shareCost, 1)
	if b.debt() > 0 {
		b.account.owed = b.debt()
		b.rule.limiter.behind.Store(true)
	}
}
