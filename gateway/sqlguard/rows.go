package sqlguard

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"reflect"
)

// rows hold their query's permit until they are closed.
type rows struct {
	inner   *sql.Rows
	columns []string
	types   []*sql.ColumnType // nil until asked for
	targets []any
	done    func(error)
}

func (s *session) query(ctx context.Context, open func(context.Context) (*sql.Rows, error)) (driver.Rows, error) {
	inner, done, err := start(ctx, s, open) //nolint:rowserrcheck // advance checks it
	if err != nil {
		return nil, err
	}
	r := &rows{inner: inner, done: done}
	r.describe()
	return r, nil
}

func (r *rows) describe() {
	r.columns, _ = r.inner.Columns() // fails if the context has ended, which Next reports
	r.types, r.targets = nil, make([]any, len(r.columns))
}

func (r *rows) Columns() []string { return r.columns }

func (r *rows) advance() error {
	if !r.inner.Next() {
		return cmp.Or(r.inner.Err(), io.EOF)
	}
	return nil
}

func (r *rows) Next(dest []driver.Value) error {
	if err := r.advance(); err != nil {
		return err
	}
	for i := range r.targets {
		r.targets[i] = (*any)(&dest[i]) // takes the driver's value as it is
	}
	return r.inner.Scan(r.targets...)
}

func (r *rows) Close() error {
	err := r.inner.Close()
	r.done(cmp.Or(r.inner.Err(), err))
	return err
}

// HasNextResultSet is asked at the end of a set. After the last one, the inner rows have closed themselves.
func (r *rows) HasNextResultSet() bool {
	_, err := r.inner.Columns()
	return err == nil
}

func (r *rows) NextResultSet() error {
	if !r.inner.NextResultSet() {
		return cmp.Or(r.inner.Err(), io.EOF)
	}
	r.describe()
	return nil
}

func (r *rows) columnType(i int) *sql.ColumnType {
	if r.types == nil {
		r.types, _ = r.inner.ColumnTypes()
	}
	if i >= len(r.types) { // the context has ended
		return &sql.ColumnType{}
	}
	return r.types[i]
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	if known := r.columnType(i).ScanType(); known != nil {
		return known
	}
	return reflect.TypeFor[any]()
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string { return r.columnType(i).DatabaseTypeName() }

func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) { return r.columnType(i).Length() }

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) { return r.columnType(i).Nullable() }

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	return r.columnType(i).DecimalSize()
}
