package store

import (
	"context"
	"iter"
	"math"
	"strconv"
)

// A Product is one row of the catalogue.
type Product struct {
	ID    int    `json:"id"`
	Name  string `json:"name"`
	Cents int    `json:"cents"`
	Stock int    `json:"stock"`
}

const (
	// PageSize is the length of a list.
	PageSize = 20

	// DeepPage is the first page of the catalogue that is slow, as a large OFFSET is.
	DeepPage = 10
)

// Goods are the words that product names end in.
var Goods = []string{"skis", "boots", "gloves", "goggles", "helmet", "jacket", "shovel", "beacon", "sled", "poles"}

var ranges = []string{"Alpine", "Nordic", "Glacier", "Powder", "Summit", "Tundra", "Cornice"}

// catalogue makes up the first products.
func catalogue(size int) []Product {
	products := make([]Product, size)
	for i := range products {
		name := ranges[i%len(ranges)] + " " + Goods[i%len(Goods)]
		products[i] = Product{ID: i + 1, Name: name, Cents: 1900 + i*700%30000, Stock: 1_000_000}
	}
	return products
}

// Product returns sql.ErrNoRows for an unknown id.
func (s *Store) Product(ctx context.Context, id int) (Product, error) {
	return s.one(ctx, selectProduct, id)
}

// Page returns one page of the catalogue. The first is 1.
func (s *Store) Page(ctx context.Context, page int) ([]Product, error) {
	if page >= DeepPage {
		ctx = withCost(ctx, deepPageTime)
	}
	return s.many(ctx, selectProducts, PageSize, (page-1)*PageSize)
}

// Export returns the first products, and is as slow as a deep page.
func (s *Store) Export(ctx context.Context, rows int) ([]Product, error) {
	return s.many(withCost(ctx, deepPageTime), selectProducts, rows, 0)
}

// Search returns the first products whose names contain text.
func (s *Store) Search(ctx context.Context, text string) ([]Product, error) {
	return s.many(ctx, searchProducts, text, PageSize)
}

// Create ignores p's ID, and returns p with its own.
func (s *Store) Create(ctx context.Context, p Product) (Product, error) {
	return s.one(ctx, insertProduct, p.Name, p.Cents, p.Stock)
}

// Update sets a product's name and price. It returns sql.ErrNoRows for an unknown id.
func (s *Store) Update(ctx context.Context, p Product) (Product, error) {
	return s.one(ctx, updateProduct, p.ID, p.Name, p.Cents)
}

// Sell takes one from a product's stock. It returns sql.ErrNoRows if there is none.
func (s *Store) Sell(ctx context.Context, id int) (Product, error) {
	return s.one(ctx, sellProduct, id)
}

// A Report sums up the stock.
type Report struct {
	Products int64 `json:"products"`
	InStock  int64 `json:"in_stock"`
}

// Report is the shop's heaviest query.
func (s *Store) Report(ctx context.Context) (r Report, err error) {
	err = s.db.QueryRowContext(withCost(ctx, reportTime), sumStock).Scan(&r.Products, &r.InStock)
	return r, err
}

// IDs lists every product's id, or ends in an error.
func (s *Store) IDs(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		all, err := s.many(ctx, selectProducts, math.MaxInt32, 0)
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

func (s *Store) one(ctx context.Context, query string, args ...any) (p Product, err error) {
	err = s.db.QueryRowContext(ctx, query, args...).Scan(p.fields()...)
	return p, err
}

func (s *Store) many(ctx context.Context, query string, args ...any) ([]Product, error) {
	return collect(ctx, s.db, (*Product).fields, query, args...)
}

func (p *Product) fields() []any { return []any{&p.ID, &p.Name, &p.Cents, &p.Stock} }
