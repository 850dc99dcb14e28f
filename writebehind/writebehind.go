// Package writebehind accepts writes at once and applies them to a database
// later, in batches. Until then they wait in Redis, where they outlast an
// outage of the database and the death of any instance.
//
// Each value is applied at least once, and the values of one key in the order
// in which they were submitted. To apply each exactly once, store Write.ID in
// the transaction that applies it, and skip an ID that is there already.
//
// Submit succeeds only if Redis will keep the value: its eviction policy must
// spare the journal, and it needs an append-only file or a replica. Config.Volatile
// does without.
//
// A Writer works alone, on a redislink.Link of its own, or with a gateway, on
// its Link and under its Guard.
package writebehind

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/seal"
	"github.com/snowshed/snowshed/redislink"
)

const (
	maxKey   = 1 << 10
	maxValue = 256 << 10
	maxName  = 128
)

var (
	// ErrFull is Submit's refusal when the journal holds Config.Max values, or its share of Redis's memory.
	ErrFull = journal.ErrFull
	// ErrRejected is what Apply returns, wrapped or not, when a write of its
	// batch can never succeed. That write is found and set aside at once.
	ErrRejected = errors.New("the write was rejected")
	// ErrShutdown is Submit's refusal after Shutdown.
	ErrShutdown = errors.New("writebehind: shut down")
)

// Config configures a Writer. Every instance that uses a Name needs the same Merge.
type Config[T any] struct {
	// Link reaches Redis. Required.
	Link *redislink.Link
	// Name tells this journal from others, in Redis and in the status. Required.
	Name string
	// Apply writes a batch to the database, all of it or none. After an error
	// it is called with parts of the batch, and later again. Required.
	Apply func(ctx context.Context, batch []Write[T]) error
	// Merge combines two values of one key, so that a batch has one Write for
	// each key. It must give the same result each time. Default: none are merged.
	Merge func(earlier, later T) T
	// Guard runs Apply under a backend's protection, as Gateway.Guard does.
	// A batch that it refuses is tried later. Default: none.
	Guard func(ctx context.Context, mayWait bool, call func(context.Context) error) error

	// Every is how long values are collected before they are applied. Default 1s.
	Every time.Duration
	// Batch is the most values in a batch, before merging; 1000 at most. Default 500.
	Batch int
	// Workers is how many batches this instance applies at once. Default 1.
	Workers int
	// Timeout bounds one call of Apply. Default 30s.
	Timeout time.Duration
	// Max bounds the values that wait or were set aside. Default 100000.
	Max int
	// KeepFor is how long a value may wait before it is set aside. Default 24h.
	KeepFor time.Duration
	// WaitReplicas is how many replicas must have a value before Submit returns.
	// Default: all that Redis has, and one if it has had any.
	WaitReplicas int
	// WaitAOF makes Submit wait until the value is on Redis's disk. It needs Redis 7.2.
	WaitAOF bool
	// Volatile accepts values though Redis could lose them in a restart, an eviction or a failover.
	Volatile bool
	// Secret seals keys and values in Redis. The first seals, all open, and
	// each has 32 bytes or more. Default: they are stored as plain JSON.
	Secret []string
	// Logger hears of what is set aside or lost, and of why values are refused. Default: slog.Default().
	Logger *slog.Logger
}

// Write is one change for Apply to make.
type Write[T any] struct {
	// ID is the same whenever this write comes again, merged from the same
	// values, and no other write has it. It has 32 bytes at most.
	ID    string
	Key   string
	Value T
	// Count is how many submitted values were merged into Value.
	Count int
}

// A Writer stores values of type T as JSON, and applies those that any
// instance has stored. It is safe for concurrent use.
type Writer[T any] struct {
	cfg     Config[T]
	keys    seal.Keys
	journal *journal.Journal
	closed  atomic.Bool
	refusal atomic.Pointer[error] // the guard's, if it refused the last batch
}

// New starts to apply what the journal holds. It succeeds while Redis is down.
func New[T any](cfg Config[T]) (*Writer[T], error) {
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("writebehind: %w", err)
	}
	cfg.Every, cfg.Timeout, cfg.KeepFor = cmp.Or(cfg.Every, time.Second), cmp.Or(cfg.Timeout, 30*time.Second), cmp.Or(cfg.KeepFor, 24*time.Hour)
	cfg.Batch, cfg.Workers, cfg.Max = cmp.Or(cfg.Batch, 500), cmp.Or(cfg.Workers, 1), cmp.Or(cfg.Max, 100_000)
	if cfg.KeepFor <= cfg.Every {
		return nil, errors.New("writebehind: KeepFor must be longer than Every, or values would expire while they are collected")
	}
	w := &Writer[T]{cfg: cfg, keys: seal.New(cfg.Secret...)}
	offers := []string{cfg.Name}
	for _, id := range w.keys.IDs() {
		offers = append(offers, journal.SecretOffer(id))
	}
	w.journal = journal.Open(journal.Config{
		Link: (*redisio.Link)(cfg.Link), Name: "values:" + cfg.Name, Batch: cfg.Batch, Every: cfg.Every, Logger: cfg.Logger,
		Merged: cfg.Merge != nil, Terms: w.terms,
		Apply: w.apply, Workers: func(string) int { return cfg.Workers }, Offers: func() []string { return offers },
	})
	return w, nil
}

func (w *Writer[T]) terms(lane string) journal.Terms {
	c := &w.cfg
	if lane != c.Name {
		return journal.Terms{}
	}
	return journal.Terms{Max: c.Max, KeepFor: c.KeepFor, Durability: journal.Durability{Replicas: c.WaitReplicas, AOF: c.WaitAOF, Volatile: c.Volatile}}
}

func (c Config[T]) check() error {
	switch {
	case c.Link == nil:
		return errors.New("the Link is nil; values wait in Redis, so there must be one")
	case c.Name == "" || len(c.Name) > maxName || !utf8.ValidString(c.Name) || strings.ContainsFunc(c.Name, unicode.IsControl):
		return fmt.Errorf("the Name must be text of 1 to %d bytes, on one line", maxName)
	case c.Apply == nil:
		return errors.New("the Apply function is nil")
	case c.Batch > journal.MaxBatch:
		return fmt.Errorf("the Batch is over %d", journal.MaxBatch)
	}
	for _, field := range []struct {
		name  string
		value int64
	}{
		{"Every", int64(c.Every)}, {"Batch", int64(c.Batch)}, {"Workers", int64(c.Workers)}, {"Timeout", int64(c.Timeout)},
		{"Max", int64(c.Max)}, {"KeepFor", int64(c.KeepFor)}, {"WaitReplicas", int64(c.WaitReplicas)},
	} {
		if field.value < 0 {
			return fmt.Errorf("%s is negative", field.name)
		}
	}
	for i, secret := range c.Secret {
		if len(secret) < seal.MinSecret {
			return fmt.Errorf("the Secret[%d] has %d bytes, and needs %d", i, len(secret), seal.MinSecret)
		}
	}
	return nil
}

// stored is the JSON of one value. The key is bytes, since JSON would change one that is not UTF-8.
type stored[T any] struct {
	Key   []byte `json:"k"`
	Value T      `json:"v"`
}

// Submit returns once value is stored. A key has 1 KiB at most, and a value 256
// KiB as JSON. If Redis is away, or could lose the value, the error matches
// redislink.ErrUnavailable. A value that is refused is not applied.
func (w *Writer[T]) Submit(ctx context.Context, key string, value T) (Receipt, error) {
	switch {
	case w.closed.Load():
		return "", ErrShutdown
	case ctx.Err() != nil:
		return "", ctx.Err()
	case len(key) > maxKey:
		return "", fmt.Errorf("writebehind: the key has %d bytes, and %d is the most", len(key), maxKey)
	}
	text, err := json.Marshal(value)
	if err != nil {
		return "", fmt.Errorf("writebehind: %w", err)
	} else if len(text) > maxValue {
		return "", fmt.Errorf("writebehind: the value has %d bytes as JSON, and %d is the most", len(text), maxValue)
	}
	data, _ := json.Marshal(stored[json.RawMessage]{[]byte(key), text}) // text is valid
	if !w.keys.Empty() {
		data = w.keys.Seal(w.cfg.Name, data)
	}

	id := rand.Text()
	if err := w.journal.Append(journal.Entry{ID: id, Lane: w.cfg.Name, Key: key, Data: data}, w.terms(w.cfg.Name)); err != nil {
		return "", fmt.Errorf("writebehind: %w", err)
	}
	return Receipt(id), nil
}

// Shutdown waits for the batches under way, and cancels them if ctx ends first.
// Values that wait stay in Redis. Call it before the Link is closed.
func (w *Writer[T]) Shutdown(ctx context.Context) error {
	w.closed.Store(true)
	return w.journal.Shutdown(ctx)
}
