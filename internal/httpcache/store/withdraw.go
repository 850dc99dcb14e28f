package store

import "context"

func (r *rebuild) withdraw(ctx context.Context, others []string) {
	s, q := r.store, r.query
	tags := []Tag{q.resource}
	for _, name := range others {
		tags = append(tags, NewTag(resource, name).In(q.Partition))
	}
	r.withdrawal = new(s.invalidate(ctx, changesOf(tags, hard)))
}

// newEntry is Store.newEntry, except that the rebuild's own withdrawal does not count against the entry.
func (r *rebuild) newEntry(ctx context.Context, seen snapshot, v *Value) *Entry {
	s := r.store
	if r.withdrawal == nil {
		return s.newEntry(ctx, r.query, seen, v)
	}
	q := *r.query
	q.tags = q.tags[:len(q.tags)-1]
	e := s.newEntry(ctx, &q, seen, v)
	if !s.local.apply(e) {
		return e
	}
	e.tags = append([]Tag{q.resource}, e.tags...)
	if bump, sent := r.withdrawal.bumps[q.resource]; sent && e.asOf != nil {
		e.asOf = append([]stamp{bump.to}, e.asOf...)
	} else {
		e.asOf = nil
	}
	return e
}
