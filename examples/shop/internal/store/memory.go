package store

import (
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
)

// memory stands in for PostgreSQL, so that the shop needs nothing but Go. It is a
// database/sql driver, and its own only connection. It parses no SQL: it knows
// the shop's statements, and does in Go what each of them says.
type memory struct {
	mu       sync.Mutex
	products []Product // by id, from 1
	reviews  map[int][]Review
	views    Views
	applied  map[string]bool
}

func newMemory(products []Product) *memory {
	return &memory{products: products, reviews: map[int][]Review{}, views: Views{}, applied: map[string]bool{}}
}

func (m *memory) Driver() driver.Driver                        { return m }
func (m *memory) Connect(context.Context) (driver.Conn, error) { return m, nil }
func (m *memory) Open(string) (driver.Conn, error)             { return m, nil }
func (m *memory) Prepare(string) (driver.Stmt, error)          { return nil, errors.ErrUnsupported }
func (m *memory) Begin() (driver.Tx, error)                    { return nil, errors.ErrUnsupported }
func (m *memory) ResetSession(context.Context) error           { return nil }
func (m *memory) Close() error                                 { return nil }

func (m *memory) QueryContext(_ context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var out rows
	return &out, m.run(query, args, &out)
}

func (m *memory) run(query string, args []driver.NamedValue, out *rows) error {
	number := func(n int) int { return int(args[n-1].Value.(int64)) } // $n
	text := func(n int) string { return args[n-1].Value.(string) }
	switch query {
	case selectAccount:
		if a, ok := demoAccounts[text(1)]; ok {
			out.add(a.Name, a.Plan, a.Staff)
		}
	case selectProduct:
		if p := m.product(number(1)); p != nil {
			out.addProducts(*p)
		}
	case selectProducts:
		out.addProducts(m.products[min(number(2), len(m.products)):]...)
		out.limit(number(1))
	case searchProducts:
		for _, p := range m.products {
			if strings.Contains(strings.ToLower(p.Name), strings.ToLower(text(1))) {
				out.addProducts(p)
			}
		}
		out.limit(number(2))
	case sumStock:
		stock := 0
		for _, p := range m.products {
			stock += p.Stock
		}
		out.add(len(m.products), stock)
	case insertProduct:
		p := Product{ID: len(m.products) + 1, Name: text(1), Cents: number(2), Stock: number(3)}
		m.products = append(m.products, p)
		out.addProducts(p)
	case updateProduct:
		if p := m.product(number(1)); p != nil {
			p.Name, p.Cents = text(2), number(3)
			out.addProducts(*p)
		}
	case sellProduct:
		if p := m.product(number(1)); p != nil && p.Stock > 0 {
			p.Stock--
			out.addProducts(*p)
		}
	case selectReviews:
		for _, r := range slices.Backward(m.reviews[number(1)]) {
			out.add(r.Author, r.Text)
		}
		out.limit(number(2))
	case selectReviewTexts:
		for _, r := range slices.Concat(slices.Collect(maps.Values(m.reviews))...) {
			out.add(r.Text)
		}
	case selectPopular:
		mostViewed := func(a, b int) int { return cmp.Or(m.views[b]-m.views[a], a-b) }
		for _, id := range slices.SortedFunc(maps.Keys(m.views), mostViewed) {
			out.add(id, m.views[id])
		}
		out.limit(number(1))
	case insertReview:
		if p := m.product(number(2)); p != nil {
			if m.fresh(text(1)) {
				m.reviews[p.ID] = append(m.reviews[p.ID], Review{Author: text(3), Text: text(4)})
			}
			out.add(p.ID)
		}
	case addViews:
		var more Views
		if err := json.Unmarshal([]byte(text(2)), &more); err != nil || !m.fresh(text(1)) {
			return err
		}
		m.views.Add(more)
	default:
		return fmt.Errorf("only PostgreSQL can run %q", query)
	}
	return nil
}

func (m *memory) product(id int) *Product {
	if id < 1 || id > len(m.products) {
		return nil
	}
	return &m.products[id-1]
}

// fresh notes a write's id, and reports whether it is new.
func (m *memory) fresh(id string) bool {
	seen := m.applied[id]
	m.applied[id] = true
	return !seen
}

// rows are a result, as far as it has not been read.
type rows struct {
	columns []string // unnamed, since the shop scans by position
	left    [][]driver.Value
}

func (r *rows) add(row ...driver.Value) {
	r.columns, r.left = make([]string, len(row)), append(r.left, row)
}

func (r *rows) addProducts(products ...Product) {
	for _, p := range products {
		r.add(p.ID, p.Name, p.Cents, p.Stock)
	}
}

func (r *rows) limit(n int)       { r.left = r.left[:min(n, len(r.left))] }
func (r *rows) Columns() []string { return r.columns }
func (r *rows) Close() error      { return nil }

func (r *rows) Next(row []driver.Value) error {
	if len(r.left) == 0 {
		return io.EOF
	}
	copy(row, r.left[0])
	r.left = r.left[1:]
	return nil
}
