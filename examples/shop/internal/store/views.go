package store

import (
	"context"
	"database/sql"
	"maps"
	"slices"
)

// Views counts visits, by the product's id.
type Views map[int]int

// AddViews has one effect, however often it is called with an id.
func (s *Store) AddViews(ctx context.Context, id string, views Views) error {
	return s.once(ctx, "views "+id, func(tx *sql.Tx) error {
		for _, product := range slices.Sorted(maps.Keys(views)) { // in one order, so that two shops cannot deadlock
			if _, err := tx.ExecContext(ctx, `INSERT INTO snowshed_views (product_id, views) VALUES ($1, $2)
				ON CONFLICT (product_id) DO UPDATE SET views = snowshed_views.views + excluded.views`, product, views[product]); err != nil {
				return err
			}
		}
		return nil
	})
}

// Popularity is how often a product has been viewed.
type Popularity struct {
	ID    int   `json:"id"`
	Views int64 `json:"views"`
}

// Popular returns the products that were viewed most.
func (s *Store) Popular(ctx context.Context) ([]Popularity, error) {
	return collect(ctx, s.db, func(p *Popularity) []any { return []any{&p.ID, &p.Views} },
		`SELECT product_id, views FROM snowshed_views ORDER BY views DESC, product_id LIMIT $1`, PageSize)
}
