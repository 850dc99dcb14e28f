package journal

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const maxDetail = 300

// job is the runs of one claim, on their way to being settled.
type job struct {
	*Journal
	lane  *lane
	token string
	runs  []*claimed
	// redisTime is what Redis's clock said when this one's said began.
	began, redisTime time.Time
	renewed          atomic.Pointer[time.Time]
	keysInLane       int
	// doubtBefore is the time before which entries may have been applied, though they wait. See history.go.
	doubtBefore time.Time
	send        send
	// mustFinish says that cancelling the call would only make its result uncertain.
	mustFinish atomic.Bool

	calls, failuresInARow        int
	succeeded, failed, postponed bool
	// reached says that some call was not put off.
	reached bool
}

func (b *job) do() {
	ctx, cancel := context.WithCancel(b.life)
	var renewing sync.WaitGroup
	renewing.Go(func() { b.keepLease(ctx, cancel) })
	if b.read(ctx) {
		if runs := b.sift(); len(runs) > 0 && b.begin(runs) {
			b.witnessed(func() { b.apply(ctx, runs) })
		}
	}
	cancel()
	renewing.Wait()
	for _, c := range b.runs {
		if c.ending == nil {
			c.release(0)
			b.postponed = b.postponed || !b.failed
		}
	}
	b.settle()
}

// sift sets aside the runs that must not be applied, and returns the others.
func (b *job) sift() (good []*claimed) {
	for _, c := range b.runs {
		c.once = b.cfg.Once != nil && b.cfg.Once(c.run[0].Data)
		switch {
		case c.missing:
			b.giveUpMissing(c)
		case c.once && c.marked:
			b.setAside(c, Result{Reason: ReasonUncertain, Detail: "the instance that was sending it recorded no result"})
		case (c.once || b.cfg.Merged) && !c.run[0].At.After(b.doubtBefore):
			b.setAside(c, Result{Reason: ReasonUncertain, Detail: "Redis went back to an earlier state, and it may have been applied since"})
		case c.expired > 0:
			if !b.cfg.Merged {
				c.run = c.run[:c.expired]
			}
			b.setAside(c, Result{Reason: ReasonExpired, Detail: "it was not applied in time"})
		default:
			good = append(good, c)
		}
	}
	return good
}

// giveUpMissing deals with a run whose data Redis has evicted. If its lease is
// gone too, Redis has restarted since the claim, and the history counts that loss.
func (b *job) giveUpMissing(c *claimed) {
	if held, _ := b.renew(); !held {
		return
	}
	b.setAside(c, Result{Reason: ReasonUnreadable, Detail: "Redis has lost its data"})
	b.mu.Lock()
	defer b.mu.Unlock()
	b.countLost(b.lane, int64(len(c.run)))
}

// apply halves runs that fail together, until it has found the one at fault. It
// gives up after more failures in a row than one bad run can explain.
func (b *job) apply(ctx context.Context, runs []*claimed) {
	if len(runs) == 0 || b.postponed || b.failuresInARow > bits.Len(uint(len(b.runs)))+2 || ctx.Err() != nil || !b.holdsLease() {
		return
	}
	result := b.call(ctx, runs)
	switch {
	case result.Verdict == Applied:
		for _, c := range runs {
			c.ending = &ending{verb: "applied", length: len(c.run), answer: result.Answer}
		}
	case result.Verdict == Failed && runs[0].once:
		result.Reason = ReasonUncertain
		b.setAside(runs[0], result)
	case result.Verdict == Postponed, ctx.Err() != nil && !runs[0].once:
		b.postponed = true
		for _, c := range runs {
			c.release(result.Wait)
		}
	case len(runs) > 1:
		b.apply(ctx, runs[:len(runs)/2])
		b.apply(ctx, runs[len(runs)/2:])
	default:
		b.judge(runs[0], result)
	}
}

func (b *job) call(ctx context.Context, claims []*claimed) (result Result) {
	runs, entries := make([]Run, len(claims)), 0
	for i, c := range claims {
		runs[i], entries = c.run, entries+len(c.run)
	}
	began := time.Now()
	defer func() {
		if panicked := recover(); panicked != nil { // no server stands above to do it
			result = Result{Verdict: Failed, Detail: "it panicked"}
			b.logRarely("a replay panicked", "panic", panicked, "stack", string(debug.Stack()))
		}
		b.count(result, entries, time.Since(began))
	}()
	return b.cfg.Apply(ctx, b.lane.name, runs)
}

func (b *job) count(result Result, entries int, took time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := b.lane
	b.calls++
	b.reached = b.reached || result.Verdict != Postponed && result.Needs == ""
	switch result.Verdict {
	case Applied:
		b.succeeded, b.failuresInARow = true, 0
		l.applied += uint64(entries)
		l.provenAt = time.Now()
		l.record(true)
		l.pace.record(took, l.workers)
	case Failed:
		b.failed = true
		b.failuresInARow++
		l.setback, l.provenAt = time.Now(), time.Time{}
	case Postponed:
		l.setback = time.Now()
	case Rejected:
	}
}

// judge decides on a run that did not succeed though it was alone.
func (b *job) judge(c *claimed, result Result) {
	divisible, now := len(c.run) > 1 && !b.cfg.Merged, b.redisTime.Add(time.Since(b.began))
	b.mu.Lock()
	elsewhere := result.Needs != "" && b.view.mayBeOffered(result.Needs)
	if result.Verdict == Failed && !divisible {
		c.failures = c.failures.add(now, result, &b.lane.evidence, b.keysInLane == 1)
	}
	b.mu.Unlock()

	switch {
	case elsewhere:
		b.postponed = true // or it would race through the backlog, ahead of the instance that can apply it
		c.release(minRetry)
	case divisible:
		c.run = c.run[:len(c.run)/2]
		c.release(result.Wait)
	case result.Verdict == Rejected && result.Patience > 0 && c.failures.first.IsZero():
		c.failures = failures{first: now, last: now}
		c.release(time.Second)
	case result.Verdict == Rejected && result.Patience > 0 && now.Sub(c.failures.last) < result.Patience:
		c.release(time.Second)
	case result.Verdict == Rejected:
		b.setAside(c, result)
	case c.failures.blame >= blameLimit:
		result.Reason = ReasonFailing
		b.setAside(c, result)
	default:
		c.release(max(result.Wait, c.failures.retryAfter()))
	}
}

func (c *claimed) release(delay time.Duration) {
	c.ending = &ending{verb: "release", length: len(c.run), delay: delay, note: c.failures.String()}
}

func (b *job) setAside(c *claimed, result Result) {
	reason, detail := cmp.Or(result.Reason, ReasonRefused), strings.ToValidUTF8(fmt.Sprintf("%.*s", maxDetail, result.Detail), "?")
	c.ending = &ending{verb: "aside", length: len(c.run), delay: result.Wait, note: reason, detail: detail, answer: result.Answer}
	b.logRarely("a write was set aside", "reason", reason, "detail", detail)
}

// logRarely writes one line a second for a lane at most.
func (b *job) logRarely(message string, args ...any) {
	b.mu.Lock()
	quiet := time.Since(b.lane.loggedAt) < time.Second
	if !quiet {
		b.lane.loggedAt = time.Now()
	}
	b.mu.Unlock()
	if !quiet {
		b.log.Warn(message, append([]any{"journal", b.lane.name}, args...)...)
	}
}
