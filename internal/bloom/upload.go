package bloom

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/wait"
)

const (
	stepTries   = 20 // a listing is dear, so its upload sits out a short outage
	unlinkBatch = 128
)

func (s *fleetStore) begin(ctx context.Context, b *build) error {
	if err := s.claim(ctx, b); err != nil {
		return err
	}
	_ = s.settle(ctx) // an outage shows in the next step
	for chunk := range b.layout.chunks {
		keys := []string{s.chunkKey(b.layout, chunk)}
		if err := s.step(ctx, allocateScript, keys, b.layout.String(), chunk, b.layout.chunkBytes, s.keyLifetime()); err != nil {
			return err
		}
	}
	return nil
}

func (s *fleetStore) claim(ctx context.Context, b *build) error {
	if b.forced {
		if err := s.settle(ctx); err != nil {
			return fmt.Errorf("bloom: %w", err)
		}
	}
	// A heartbeat that crossed the claim would give the build up as abandoned.
	s.beating.Lock()
	defer s.beating.Unlock()
	v, owing := s.look()
	// Owed ids are normally sent first. They cannot be added to a generation in
	// another version's format, so that one is replaced without waiting for them.
	unreadable := v.stored != v.current.String()
	if !b.forced && (owing && !unreadable || !v.fresh() || v.next.exists() || time.Now().Before(v.local(v.rest))) {
		return errBusy
	}
	claimed, err := s.write(ctx, claimScript, v, nil,
		b.layout.String(), v.stored, b.forced, b.planned, b.pause.Milliseconds(), maxPause.Milliseconds())
	if err != nil && b.forced {
		return fmt.Errorf("bloom: %w", err)
	}
	if !claimed {
		return errBusy
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.build = b
	return nil
}

func (s *fleetStore) finish(ctx context.Context, listed *bitmap, count int64) error {
	for chunk := range listed.chunks {
		keys := []string{s.chunkKey(listed.layout, chunk), s.stateKey + ":upload"}
		if err := s.step(ctx, uploadScript, keys, listed.String(), listed.chunk(chunk), s.keyLifetime()); err != nil {
			return err
		}
	}
	return s.step(ctx, promoteScript, nil, listed.String(), count)
}

func (s *fleetStore) end(ctx context.Context) {
	s.mu.Lock()
	claimed := s.build != nil
	s.build = nil
	s.mu.Unlock()
	if claimed {
		_ = s.settle(ctx) // the heartbeat tries again
	}
}

// step runs one of the builder's scripts, all of which are safe to repeat.
func (s *fleetStore) step(ctx context.Context, script *redisio.Script, chunkKeys []string, args ...any) error {
	for tries := 1; ctx.Err() == nil; tries++ {
		v, _ := s.look()
		done, err := s.write(ctx, script, v, chunkKeys, args...)
		switch {
		case done:
			return nil
		case err == nil:
			return errOvertaken
		case tries == stepTries || !errors.Is(err, redisio.ErrUnavailable):
			return fmt.Errorf("bloom: storing the filter: %w", err)
		}
		wait.Sleep(ctx, beatEvery)
	}
	return context.Cause(ctx)
}

// removeChunks deletes a generation that is over. What it misses expires.
func (s *fleetStore) removeChunks(ctx context.Context, generation layout) {
	for first := 0; first < generation.chunks; first += unlinkBatch {
		args := []any{"UNLINK"}
		for chunk := first; chunk < min(first+unlinkBatch, generation.chunks); chunk++ {
			args = append(args, s.chunkKey(generation, chunk))
		}
		if s.link.Do(ctx, redisio.Command{Key: s.stateKey, Args: args, Exempt: true}).Err() != nil {
			return
		}
	}
}
