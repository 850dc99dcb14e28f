package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/examples/shop/internal/store"
)

const (
	relayPause   = 100 * time.Millisecond
	relayTimeout = 2 * time.Second
	streamLife   = 7 * 24 * time.Hour
)

// relay moves the outbox's rows to the gateway's change stream until ctx ends.
// While Redis is away they stay in the table.
func relay(ctx context.Context, db *store.Store, rdb *redis.Client, stream string, log *slog.Logger) {
	for failing := false; ; {
		sent, err := relayOnce(ctx, db, rdb, stream)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && !failing:
			log.Warn("outbox relay paused", "error", err)
		case err == nil && failing:
			log.Info("outbox relay resumed")
		}
		if failing = err != nil; failing || sent == 0 {
			time.Sleep(relayPause)
		}
	}
}

func relayOnce(ctx context.Context, db *store.Store, rdb *redis.Client, stream string) (sent int, err error) {
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	return db.DrainOutbox(ctx, func(pairs []string) error {
		_, err := rdb.TxPipelined(ctx, func(tx redis.Pipeliner) error {
			tx.XAdd(ctx, &redis.XAddArgs{Stream: stream, Values: pairs})
			tx.Expire(ctx, stream, streamLife)
			return nil
		})
		return err
	})
}
