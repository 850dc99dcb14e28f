// Package blocks keeps the clients that an operator has shut out, on every instance of a fleet.
package blocks

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/snowshed/snowshed/internal/denylist"
	"github.com/snowshed/snowshed/redislink"
)

const (
	maxBlocks    = 10_000
	maxBlockText = 256
	maxTime      = 366 * 24 * time.Hour
)

// Block is a client that an operator has shut out.
type Block struct {
	// Kind says what Key is, such as "ip" or "account". It holds no colon.
	Kind string
	// Key is stored and shown as it is, so pass a digest in place of a credential.
	Key string
	// For is how long the block lasts from now, up to 366 days.
	For time.Duration
}

// List is apart from the limiter's bans, so that a flood of those cannot displace a block. It is safe for concurrent use.
type List struct{ entries *denylist.List }

// New starts a list, which Close stops. link may be nil.
func New(link *redislink.Link) *List {
	entries := denylist.New(denylist.Config{Link: link, Key: "limit:v1:{blocks}", Size: maxBlocks})
	if link != nil {
		entries.Follow()
	}
	return &List{entries}
}

// Close stops following the fleet's changes.
func (l *List) Close() { l.entries.Close() }

// Block makes Blocked report a client on every instance, in place of any block
// that it had. It applies here before it returns. Shared reports whether Redis
// has it too; if not, it spreads when Redis returns. At most 10,000 are in force.
func (l *List) Block(ctx context.Context, b Block) (shared bool, err error) {
	label := b.Kind + ":" + b.Key
	switch {
	case b.For <= 0 || b.For > maxTime:
		return false, fmt.Errorf("a block must last above zero and at most 366 days, got %s", b.For)
	case strings.Contains(b.Kind, ":"):
		return false, fmt.Errorf("a block's Kind cannot hold a colon, got %q", b.Kind)
	case b.Key == "" || len(label) > maxBlockText || !utf8.ValidString(label):
		return false, fmt.Errorf("a block needs a Key, which with its Kind is at most %d bytes of UTF-8", maxBlockText)
	}
	shared, err = l.entries.Change(ctx, func() error { return l.entries.Add(denylist.IDOf(b.Kind, b.Key), label, b.For) })
	if errors.Is(err, denylist.ErrFull) {
		err = fmt.Errorf("%d blocks are in force already", maxBlocks)
	}
	return shared, err
}

// Unblock ends a client's block, if it has one. Shared is as for Block.
func (l *List) Unblock(ctx context.Context, kind, key string) (shared bool) {
	// A full list that lacks the client has nothing to remove.
	shared, _ = l.entries.Change(ctx, func() error { return l.entries.Remove(denylist.IDOf(kind, key)) })
	return shared
}

// Blocked returns how much longer a client is blocked, or 0. It never calls
// Redis.
func (l *List) Blocked(kind, key string) time.Duration {
	if l.entries.Empty() {
		return 0
	}
	return l.entries.Left(denylist.IDOf(kind, key))
}

// AnyBlocked is false while no block is in force, which spares a caller the work of finding its keys.
func (l *List) AnyBlocked() bool { return !l.entries.Empty() }

// All returns the blocks in force, sorted by kind and key.
func (l *List) All() []Block {
	var blocks []Block
	for _, e := range l.entries.Entries() {
		kind, key, _ := strings.Cut(e.Label, ":")
		blocks = append(blocks, Block{Kind: kind, Key: key, For: e.Left})
	}
	return blocks
}
