// Package blocks keeps the clients that an operator has shut out, on every instance of a fleet.
package blocks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/replica"
)

const (
	maxBlocks = 10_000
	maxTime   = 366 * 24 * time.Hour
)

// Block is a client that an operator has shut out.
type Block struct {
	// Kind and Key are the two parts of the client's name, which is stored and shown as it is.
	Kind, Key string
	// For is how long the block lasts from now, up to 366 days.
	For time.Duration
}

// List is apart from the limiter's bans, so that a flood of those cannot displace a block. It is safe for concurrent use.
type List struct{ entries *replica.Set }

// New starts a list, which Close stops. link may be nil.
func New(link *redisio.Link) *List {
	entries := replica.New(replica.Config{Link: link, Format: &replica.Log{Key: "limit:v1:{blocks}"}, Size: maxBlocks})
	entries.Follow()
	return &List{entries}
}

// Close stops following the fleet's changes.
func (l *List) Close() { l.entries.Close() }

// Block makes Blocked report a client on every instance, in place of any block
// that it had. It applies here before it returns. Shared reports whether Redis
// has it too; if not, it spreads when Redis returns. At most 10,000 are in force.
func (l *List) Block(ctx context.Context, b Block) (shared bool, err error) {
	if b.For <= 0 || b.For > maxTime {
		return false, fmt.Errorf("a block must last above zero and at most 366 days, got %s", b.For)
	}
	shared, err = l.entries.Change(ctx, func() error {
		return l.entries.Put(replica.IDOf(b.Kind, b.Key), b.Kind+":"+b.Key, time.Now().Add(b.For))
	})
	if errors.Is(err, replica.ErrFull) {
		err = fmt.Errorf("%d blocks are in force already", maxBlocks)
	}
	return shared, err
}

// Unblock ends a client's block, if it has one. Shared is as for Block.
func (l *List) Unblock(ctx context.Context, kind, key string) (shared bool) {
	// A full list that lacks the client has nothing to remove.
	shared, _ = l.entries.Change(ctx, func() error { return l.entries.Remove(replica.IDOf(kind, key)) })
	return shared
}

// Blocked returns how much longer a client is blocked, or 0. It never calls Redis.
func (l *List) Blocked(kind, key string) time.Duration {
	return l.entries.Left(replica.IDOf(kind, key))
}

// AnyBlocked is false while no block is in force, which spares a caller the work of finding its keys.
func (l *List) AnyBlocked() bool { return !l.entries.Empty() }

// All returns the blocks in force, sorted by kind and key.
func (l *List) All() []Block {
	var blocks []Block
	for _, r := range l.entries.All() {
		kind, key, _ := strings.Cut(r.Text, ":")
		blocks = append(blocks, Block{Kind: kind, Key: key, For: time.Until(r.Until)})
	}
	slices.SortFunc(blocks, func(a, b Block) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Key, b.Key)) })
	return blocks
}
