package admit

import (
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/responsecache"
)

// withStatus gives a status to the result of a guarded call that has only an error.
func (res Result) withStatus() Result {
	switch {
	case res.Status != 0:
	case res.Err == nil || showsBackendWorking(res.Err):
		res.Status, res.Err = success, nil
	default:
		res.Status = serverError
	}
	return res
}

type (
	// sqlStateError is that of PostgreSQL's drivers.
	sqlStateError interface {
		error
		SQLState() string
	}
	// sqliteError is that of modernc.org/sqlite.
	sqliteError interface {
		error
		Code() int
	}
)

func showsBackendWorking(err error) bool {
	if e, ok := errors.AsType[sqlStateError](err); ok {
		// Data exception, integrity constraint violation, transaction rollback.
		return slices.ContainsFunc([]string{"22", "23", "40"}, func(class string) bool { return strings.HasPrefix(e.SQLState(), class) })
	}
	const sqliteConstraint = 19
	if e, ok := errors.AsType[sqliteError](err); ok && e.Code()&0xff == sqliteConstraint {
		return true
	}
	return errors.Is(err, sql.ErrNoRows) || errors.Is(err, responsecache.ErrNotFound) || errors.Is(err, redis.Nil)
}
