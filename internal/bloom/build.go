package bloom

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

const (
	lookEvery = 50 * time.Millisecond
	// The pause after a build doubles while unplanned builds follow one
	// another, so that a filter in trouble does not wear the database out.
	minPause = time.Second
	maxPause = time.Minute
)

var (
	errBusy      = errors.New("bloom: it is not this instance's turn to build")
	errClosed    = errors.New("bloom: closed")
	errOvertaken = errors.New("bloom: the build may have missed an addition")
)

// build is one attempt at a generation.
type build struct {
	layout layout
	// forced builds ignore the fleet's pause; planned ones do not lengthen it.
	forced, planned bool
	pause           time.Duration
	abort           context.CancelCauseFunc
}

// Rebuild builds a generation from a listing that starts after the call, and
// waits for it. The old generation answers meanwhile.
func (f *Filter) Rebuild(ctx context.Context) error {
	for {
		err := f.build(ctx, build{forced: true, planned: true, pause: minPause})
		if !errors.Is(err, errBusy) {
			return err
		}
		if !wait.Sleep(ctx, lookEvery) {
			return context.Cause(ctx)
		}
	}
}

// keepBuilt builds whenever there is no generation, or it is old, or it is of
// another size than this instance was started with.
func (f *Filter) keepBuilt() {
	defer close(f.stopped)
	var (
		pause       time.Duration
		pauseEnds   time.Time
		failed      bool
		sizeApplied bool // once only, or the instances in a rollout would take turns for ever
		complete    bool
	)
	for ok := true; ok; ok = wait.Sleep(f.closed, beatEvery) {
		f.distrustIfDue()
		status := f.store.status()
		if status.Complete != complete {
			complete = status.Complete
			f.logCompleteness(status)
		}
		sizeApplied = sizeApplied || status.Bytes == f.size.bytes()
		missing := status.BuiltAt.IsZero()
		due := missing || !sizeApplied || time.Since(status.BuiltAt) >= f.cfg.RebuildEvery
		if !due || status.Building || time.Now().Before(pauseEnds) {
			continue
		}
		b := build{planned: !missing && !failed, pause: minPause}
		if !b.planned && time.Since(pauseEnds) < maxPause {
			b.pause = min(2*pause, maxPause)
		}
		err := f.build(f.closed, b)
		if errors.Is(err, errBusy) {
			continue
		}
		failed, pause, pauseEnds = err != nil, b.pause, time.Now().Add(b.pause)
		if failed && f.closed.Err() == nil {
			f.cfg.Logger.Warn("existence filter could not be built", "error", err, "retry_in", pause)
		}
	}
}

func (f *Filter) logCompleteness(status Status) {
	if status.Complete {
		f.cfg.Logger.Info("existence filter is complete", "ids", status.IDs)
	} else {
		f.cfg.Logger.Warn("existence filter lets everything through",
			"needs_rebuild", status.BuiltAt.IsZero(), "silent_instances", status.Silent)
	}
}

func (f *Filter) build(ctx context.Context, b build) error {
	if !f.building.TryLock() {
		return errBusy
	}
	defer f.building.Unlock()
	if f.closed.Err() != nil {
		return errClosed
	}
	ctx, cancel := context.WithTimeout(ctx, f.cfg.buildLimit())
	defer cancel()
	ctx, b.abort = context.WithCancelCause(ctx)
	defer b.abort(nil)
	defer context.AfterFunc(f.closed, func() { b.abort(errClosed) })()

	// The generation takes additions before the listing starts, so every id is in one or the other.
	started := time.Now()
	b.layout = f.size.reseeded()
	defer f.store.end(context.WithoutCancel(ctx))
	if err := f.store.begin(ctx, &b); err != nil {
		return err
	}
	listed := newBitmap(b.layout)
	count, err := f.list(ctx, listed)
	if ctx.Err() != nil {
		// An iterator may take cancellation for the end of its list.
		return context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("bloom: listing ids: %w", err)
	}
	if err := f.store.finish(ctx, listed, count); err != nil {
		return err
	}
	f.cfg.Logger.Info("existence filter built", "ids", count, "bytes", b.layout.bytes(), "took", time.Since(started))
	if count > int64(f.cfg.Capacity) {
		f.cfg.Logger.Warn("existence filter is over its capacity and lets more through", "ids", count, "capacity", f.cfg.Capacity)
	}
	return nil
}

func (f *Filter) list(ctx context.Context, into *bitmap) (count int64, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	var words int64
	for id, err := range f.cfg.IDs(ctx) {
		if err != nil || ctx.Err() != nil {
			return count, err
		}
		key := Key(id)
		into.add(digestOf(key))
		count++
		if isWord(key) {
			words++
		}
	}
	into.noteWords(words, count)
	return count, nil
}
