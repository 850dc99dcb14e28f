package store

import (
	"context"
	"encoding/json"
)

// Views counts visits, by the product's id.
type Views map[int]int

// Add adds more to v, and returns v.
func (v Views) Add(more Views) Views {
	for id, n := range more {
		v[id] += n
	}
	return v
}

// AddViews has one effect, however often it is called with an id.
func (s *Store) AddViews(ctx context.Context, id string, views Views) error {
	counts, err := json.Marshal(views)
	if err != nil {
		return err
	}
	_, err = collect(ctx, s.db, func(product *int) []any { return []any{product} }, addViews, "views "+id, string(counts))
	return err
}

// Popularity is how often a product has been viewed.
type Popularity struct {
	ID    int   `json:"id"`
	Views int64 `json:"views"`
}

// Popular returns the products that were viewed most.
func (s *Store) Popular(ctx context.Context) ([]Popularity, error) {
	return collect(ctx, s.db, func(p *Popularity) []any { return []any{&p.ID, &p.Views} }, selectPopular, PageSize)
}
