//go:build go1.27

package sqlguard

import "database/sql/driver"

// From Go 1.27 a driver can scan into the caller's variables itself, as pgx does for arrays.
var _ driver.RowsColumnScanner = (*rows)(nil)

func (r *rows) NextRow() error { return r.advance() }

// ScanColumn is called for each column in turn. The inner rows can only scan a
// whole row, so that is done at the last one.
func (r *rows) ScanColumn(_ driver.ScanContext, index int, dest any) error {
	r.targets[index] = dest
	if index < len(r.targets)-1 {
		return nil
	}
	return r.inner.Scan(r.targets...)
}
