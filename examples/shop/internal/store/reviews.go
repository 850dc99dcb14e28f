package store

import (
	"context"
	"fmt"
)

// A Review is what one customer says of a product.
type Review struct {
	Author string `json:"author"`
	Text   string `json:"text"`
}

// AddReview has one effect, however often it is called with the author's key.
// It returns sql.ErrNoRows for an unknown product.
func (s *Store) AddReview(ctx context.Context, key string, product int, r Review) error {
	id := fmt.Sprintf("review %q %q", r.Author, key)
	return s.db.QueryRowContext(ctx, insertReview, id, product, r.Author, r.Text).Scan(&product)
}

// Reviews returns a product's latest reviews, newest first.
func (s *Store) Reviews(ctx context.Context, product int) ([]Review, error) {
	return collect(ctx, s.db, func(r *Review) []any { return []any{&r.Author, &r.Text} }, selectReviews, product, PageSize)
}

// ReviewTexts returns the text of every review, whatever the model's health.
func (s *Store) ReviewTexts(ctx context.Context) ([]string, error) {
	return collect(ctx, s.direct, func(text *string) []any { return []any{text} }, selectReviewTexts)
}
