package admit

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"
)

type stateError struct{ state, text string }

func (e stateError) Error() string    { return e.text }
func (e stateError) SQLState() string { return e.state }

type redisError string

func (e redisError) Error() string { return string(e) }
func (redisError) RedisError()     {}

func TestKindsOfErrors(t *testing.T) {
	for want, errs := range map[errorKind][]error{
		unknownError: {errors.New("sold out")},
		notFound:     {sql.ErrNoRows, redis.Nil},
		rejected: {
			stateError{"P0001", "disk I/O error"}, stateError{"55P03", ""}, stateError{"42P01", ""}, stateError{"XX000", ""},
			stateError{"57014", "COPY from stdin failed: bad line"},
			errors.New("Error 1062 (23000): Duplicate entry 'invalid connection'"), errors.New("Error 1205: Lock wait timeout exceeded"),
			errors.New("UNIQUE constraint failed: a.id"), redis.TxFailedErr, redisError("BUSYGROUP Consumer Group name already exists"),
		},
		callersError: {context.Canceled, errors.New(`failed to encode args[0]: unable to encode "conn closed"`)},
		serverTrouble: {
			context.DeadlineExceeded, driver.ErrBadConn, &net.OpError{Op: "dial", Err: errors.New("refused")},
			ConnectError{errors.New("no login")}, errors.Join(sql.ErrNoRows, net.ErrClosed),
			stateError{"53300", ""}, stateError{"57014", "canceling statement due to statement timeout"},
			errors.New("Error 1040: Too many connections"), errors.New("invalid connection"),
			errors.New("database or disk is full (13)"), redisError("LOADING Redis is loading the dataset in memory"),
		},
	} {
		for _, err := range errs {
			if got := kindOf(fmt.Errorf("load: %w", err)); got != want {
				t.Errorf("%#v is of kind %d, want %d", err, got, want)
			}
		}
	}
}
