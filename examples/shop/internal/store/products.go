package store

import (
	"context"
	"database/sql"
	"iter"
	"strconv"
	"strings"
)

// A Product is one row of the catalogue.
type Product struct {
	ID    int    `json:"id"`
	Name  string `json:"name"`
	Cents int    `json:"cents"`
	Stock int    `json:"stock"`
}

const (
	columns = "id, name, cents, stock"

	// PageSize is the length of a list.
	PageSize = 20

	// DeepPage is the first page of the catalogue that is slow, as a large OFFSET is.
	DeepPage = 10
)

// Product returns sql.ErrNoRows for an unknown id.
func (s *Store) Product(ctx context.Context, id int) (Product, error) {
	return s.one(ctx, `SELECT `+columns+` FROM snowshed_products WHERE id = $1`, id)
}

// Page returns one page of the catalogue. The first is 1.
func (s *Store) Page(ctx context.Context, page int) ([]Product, error) {
	if page >= DeepPage {
		ctx = withCost(ctx, deepPageTime)
	}
	return s.many(ctx, `SELECT `+columns+` FROM snowshed_products ORDER BY id LIMIT $1 OFFSET $2`, PageSize, (page-1)*PageSize)
}

// Export returns the first products, and is as slow as a deep page.
func (s *Store) Export(ctx context.Context, rows int) ([]Product, error) {
	return s.many(withCost(ctx, deepPageTime), `SELECT `+columns+` FROM snowshed_products ORDER BY id LIMIT $1`, rows)
}

var escapeLike = strings.NewReplacer("!", "!!", "%", "!%", "_", "!_")

// Search returns the first products whose names contain text.
func (s *Store) Search(ctx context.Context, text string) ([]Product, error) {
	return s.many(ctx, `SELECT `+columns+` FROM snowshed_products WHERE lower(name) LIKE lower($1) ESCAPE '!' ORDER BY id LIMIT $2`,
		"%"+escapeLike.Replace(text)+"%", PageSize)
}

// Create ignores p's ID, and returns p with its own.
func (s *Store) Create(ctx context.Context, p Product) (Product, error) {
	return s.one(ctx, `INSERT INTO snowshed_products (name, cents, stock) VALUES ($1, $2, $3) RETURNING `+columns, p.Name, p.Cents, p.Stock)
}

// Update sets a product's name and price. It returns sql.ErrNoRows for an unknown id.
func (s *Store) Update(ctx context.Context, p Product) (Product, error) {
	return s.one(ctx, `UPDATE snowshed_products SET name = $1, cents = $2 WHERE id = $3 RETURNING `+columns, p.Name, p.Cents, p.ID)
}

// Sell takes one from a product's stock. It returns sql.ErrNoRows if there is none.
func (s *Store) Sell(ctx context.Context, id int) (Product, error) {
	return s.one(ctx, `UPDATE snowshed_products SET stock = stock - 1 WHERE id = $1 AND stock > 0 RETURNING `+columns, id)
}

// A Report sums up the stock.
type Report struct {
	Products int64 `json:"products"`
	InStock  int64 `json:"in_stock"`
}

// Report is the shop's heaviest query.
func (s *Store) Report(ctx context.Context) (r Report, err error) {
	err = s.db.QueryRowContext(withCost(ctx, reportTime), `SELECT count(*), coalesce(sum(stock), 0) FROM snowshed_products`).
		Scan(&r.Products, &r.InStock)
	return r, err
}

// IDs lists every product's id, or ends in an error.
func (s *Store) IDs(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		all, err := s.many(ctx, `SELECT `+columns+` FROM snowshed_products`)
		if err != nil {
			yield("", err)
			return
		}
		for _, p := range all {
			if !yield(strconv.Itoa(p.ID), nil) {
				return
			}
		}
	}
}

func (s *Store) one(ctx context.Context, query string, args ...any) (Product, error) {
	found, err := s.many(ctx, query, args...)
	if err != nil {
		return Product{}, err
	}
	if len(found) == 0 {
		return Product{}, sql.ErrNoRows
	}
	return found[0], nil
}

func (s *Store) many(ctx context.Context, query string, args ...any) ([]Product, error) {
	return collect(ctx, s.db, func(p *Product) []any { return []any{&p.ID, &p.Name, &p.Cents, &p.Stock} }, query, args...)
}

// collect scans each row of a query into the fields of a T.
func collect[T any](ctx context.Context, db *sql.DB, fields func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	found := []T{}
	for rows.Next() {
		var row T
		if err := rows.Scan(fields(&row)...); err != nil {
			return nil, err
		}
		found = append(found, row)
	}
	return found, rows.Err()
}
