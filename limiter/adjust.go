package limiter

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/redislink"
)

var (
	//go:embed adjust.lua
	adjustSource string
	adjustScript = redislink.NewScript(redislua.Clock + adjustSource)
)

// standing is a bucket as Redis has it.
type standing struct {
	level float64
	// counted is the time until it would be full if only settled requests had been charged.
	counted time.Duration
	debt    time.Duration // the time until its debt is repaid
	stamp   string        // the bucket's stored value
	carried bool          // a "carry" operation brought something new
}

// adjustment is one operation of adjust.lua on the bucket at key.
func (r *Rule) adjustment(key, operation string, args ...any) redislink.Command {
	// The bucket's whole key is the hash tag of its notes, which puts both in one Cluster slot.
	notes := r.limiter.link.Key(keyspace + "notes:{" + key + "}")
	return adjustScript.Command([]string{key, notes}, append([]any{operation, r.seconds(r.burst), r.slack().Seconds()}, args...)...)
}

// seconds is the time that tokens take to refill, which is how Redis counts them.
func (r *Rule) seconds(tokens float64) float64 { return tokens * r.interval / float64(time.Second) }

func (r *Rule) standing(reply *redis.Cmd) (standing, error) {
	fields, err := reply.StringSlice()
	if err != nil {
		return standing{}, err
	}
	var times [3]time.Duration
	if len(fields) != len(times)+2 {
		return standing{}, fmt.Errorf("limiter: unexpected reply %q", fields)
	}
	for i, field := range fields[:len(times)] {
		seconds, err := strconv.ParseFloat(field, 64)
		if err != nil {
			return standing{}, err
		}
		times[i] = time.Duration(min(seconds*float64(time.Second), float64(2*maxRefill)))
	}
	return standing{level: r.levelIfFullIn(times[0]), counted: times[1], debt: times[2], stamp: fields[3], carried: fields[4] == "1"}, nil
}

// adjust runs an operation on the bucket in Redis, and takes the result into the mirror.
func (b *bucket) adjust(ctx context.Context, operation string, args ...any) bool {
	r := b.rule
	var got standing
	ok := b.run(func() (err error) {
		got, err = r.standing(r.limiter.link.Do(ctx, r.adjustment(b.redisKey, operation, args...)))
		return err
	})
	if !ok {
		return false
	}
	b.calls.answeredAt = b.at
	if got.debt > 0 {
		b.openAccount()
	}
	if a := b.account; a != nil {
		a.countedUntil = b.at + got.counted + r.timeFor(float64(a.unsentCounted))
		a.countedAsOf = b.calls.finished
		a.debtEnds = b.at + min(got.debt, r.timeFor(-got.level))
	}
	if level := got.level - b.account.unsentTokens(); b.shareCost == 0 || level < b.level {
		b.level = level
	}
	return true
}

// mirrored returns what the mirror says is spent and counted, in seconds.
func (b *bucket) mirrored() (spent, counted float64) {
	if b.account != nil {
		counted = max(0, b.account.countedUntil-b.at).Seconds()
	}
	return b.rule.seconds(b.rule.burst - b.level), counted
}

// age is how far back Redis must look for changes that the mirror has missed,
// in seconds. It allows for the time that calls are on their way.
func (b *bucket) age(answeredAt time.Duration) float64 {
	return (b.at - answeredAt + leaseSpan).Seconds()
}

// restore writes the mirror back to a Redis that has less spent. It only raises
// what is there, so several instances can do it. since is when the mirror
// last agreed with Redis, and diverged says that it has been spent from since.
func (b *bucket) restore(ctx context.Context, since time.Duration, diverged bool) bool {
	spent, counted := b.mirrored()
	if b.account != nil {
		b.account.owed, b.account.unsentCounted = 0, 0 // the mirror holds both
	}
	if b.adjust(ctx, "restore", spent, counted, b.age(since), diverged) {
		return true
	}
	b.calls.answeredAt = since
	b.markDiverged()
	return false
}

// send gives Redis the account's debts and refunds.
func (b *bucket) send(ctx context.Context) bool {
	r, owed, newlyCounted := b.rule, 0.0, 0.0
	if a := b.account; a != nil {
		owed, newlyCounted = r.seconds(a.owed), r.seconds(float64(a.unsentCounted))
	}
	spent, counted := b.mirrored()
	if a := b.account; a != nil {
		a.owed, a.unsentCounted = 0, 0
	}
	age := b.age(b.calls.answeredAt)
	if b.adjust(ctx, "settle", spent-owed, counted-newlyCounted, age, owed, newlyCounted, maxDebt.Seconds()) {
		return true
	}
	// The call may have run. Sending it again could charge or refund twice.
	if owed > 0 {
		b.markDiverged()
	}
	return false
}

// markDiverged notes that Redis may lack some of what the mirror holds.
func (b *bucket) markDiverged() {
	b.shareCost = max(b.shareCost, 1)
	if b.debt() > 0 {
		b.account.owed = b.debt()
		b.rule.limiter.behind.Store(true)
	}
}

// slack is how far below empty leases and lines can leave a bucket.
func (r *Rule) slack() time.Duration { return time.Duration(r.longestWait.Load()) + 2*leaseLife }

// tooDeep reports whether Redis's level needs explaining, by a debt that the
// mirror did not know of or by a clock that has stepped back.
func (b *bucket) tooDeep(level, expected float64) bool {
	r := b.rule
	return level < max(min(0, expected), -b.debt())-r.tokensIn(r.slack())
}

// repair has Redis check a level that is too deep, and mend it if no debt explains it.
func (b *bucket) repair(ctx context.Context, level float64) bool {
	r := b.rule
	b.leaveShare()
	resume := 0.0
	// Instances that write back or report at once can overdraw by up to a burst.
	// Such a bucket is empty. Any deeper, and the mirror is the better guess.
	if level < -r.burst-r.tokensIn(r.slack()) {
		resume = max(0, b.level) / float64(r.limiter.fleet())
	}
	return b.adjust(ctx, "repair", r.seconds(r.burst-resume))
}
