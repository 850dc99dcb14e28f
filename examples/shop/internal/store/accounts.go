package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
)

// An Account is the owner of an API key.
type Account struct {
	Name  string `json:"name"`
	Plan  string `json:"plan"`
	Staff bool   `json:"staff"`
}

var demoAccounts = map[string]Account{
	Digest("demo-free"):  {Name: "fay", Plan: "free"},
	Digest("demo-pro"):   {Name: "pat", Plan: "pro"},
	Digest("demo-staff"): {Name: "sam", Plan: "pro", Staff: true},
	Digest("demo-crowd"): {Name: "crowd", Plan: "pro"},
}

// Digest stands for an API key in the database and in the cache, which never see the key.
func Digest(apiKey string) string {
	sum := sha256.Sum256([]byte(apiKey))
	return hex.EncodeToString(sum[:])
}

// Account returns sql.ErrNoRows for an unknown key.
func (s *Store) Account(ctx context.Context, digest string) (a Account, err error) {
	err = s.db.QueryRowContext(ctx, selectAccount, digest).Scan(&a.Name, &a.Plan, &a.Staff)
	return a, err
}
