package store

import (
	"context"
)

// Write runs write, applies the Invalidation that it returns, and stores its
// Value, if any; the Invalidation must then be a hard one of q's Tags. The order in which racing writers committed cannot be
// known, so the value is stored only if no tag changed while write ran.
func (s *Store) Write(ctx context.Context, q *Query, write func() (v *Value, inv Invalidation)) {
	q.prepare()
	seen := s.localSnapshot()
	if s.link != nil {
		current := versions{}
		if _, err := s.readVersions(ctx, current, q.tags, q.Patience); err == nil {
			seen.versions = current
		}
	}

	var value *Value
	inv := Invalidation{Failed: q.Tags} // a write that panics may have committed
	defer func() {
		r := s.invalidate(ctx, s.schedule(inv))
		if value == nil || r.previous > seen.since || s.link != nil && !seen.advance(q.Tags, r) {
			return
		}
		seen.since = r.at
		if e := s.newEntry(ctx, q, seen, value); s.keep(e) {
			_ = s.share(ctx, q, e, "") // if it fails, the others load the value
		}
	}()
	value, inv = write()
}

// advance moves the snapshot past the writer's own invalidation, and reports
// whether that was the only one since.
func (seen snapshot) advance(tags []Tag, r receipt) bool {
	if seen.versions == nil || !r.shared {
		return false
	}
	for _, t := range tags {
		if r.bumps[t].from != seen.versions[t].latest() {
			return false
		}
	}
	for _, t := range tags {
		seen.versions[t] = version{hard: r.bumps[t].to}
	}
	return true
}
