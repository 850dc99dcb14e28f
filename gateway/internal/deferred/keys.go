package deferred

import (
	"slices"

	"github.com/snowshed/snowshed/internal/seal"
)

// Keys seal stored writes. Each kind of write has keys of its own, so an instance
// that does not know a kind cannot open it, and leaves it to one that does.
type Keys struct {
	once, repeatable seal.Keys
	// plain are the secrets themselves. They sign receipts, and open the writes
	// of the first format, which are repeatable and do not hold their own time.
	plain seal.Keys
}

// NewKeys takes the config's secrets, the current one first.
func NewKeys(secrets ...string) *Keys {
	plain := seal.New(secrets...)
	return &Keys{once: plain.For("write once"), repeatable: plain.For("repeatable write"), plain: plain}
}

func (k *Keys) ids() []string { return slices.Concat(k.once.IDs(), k.repeatable.IDs(), k.plain.IDs()) }

func (k *Keys) seal(route string, s stored) []byte {
	if s.repeatable {
		return k.repeatable.Seal(route, s.encode())
	}
	return k.once.Seal(route, s.encode())
}

func (k *Keys) open(route string, data []byte) (stored, error) {
	switch {
	case k.once.Sealed(data):
		plain, err := k.once.Open(route, data)
		return decode(plain, false), err
	case k.repeatable.Sealed(data):
		plain, err := k.repeatable.Open(route, data)
		return decode(plain, true), err
	}
	plain, err := k.plain.Open(route, data)
	return decodeRequest(plain, stored{repeatable: true, tried: true}), err
}
