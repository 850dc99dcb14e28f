package admit

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"

	"github.com/snowshed/snowshed/responsecache"
)

// errorKind is what an error says about the server that was called.
type errorKind int

const (
	unknownError errorKind = iota
	// notFound is an answer like any other.
	notFound
	// rejected means that the server works, and said no to this call.
	rejected
	// callersError arose in this process, as from an argument that cannot be encoded.
	callersError
	// serverTrouble is a timeout, a lost connection, or the server's word that it cannot work.
	serverTrouble
)

// ErrNoVerdict ends a guarded call that has shown nothing about its backend.
var ErrNoVerdict = errors.New("the call says nothing about the backend")

// ConnectError marks the error of an attempt to connect, which counts whatever its cause.
type ConnectError struct{ Err error }

func (e ConnectError) Error() string { return e.Err.Error() }
func (e ConnectError) Unwrap() error { return e.Err }

// Worse returns the error by which a series of calls, such as a transaction, is
// judged: the first that counts against the server, or else the first of all.
func Worse(first, next error) error {
	if first == nil || kindOf(first) != serverTrouble && kindOf(next) == serverTrouble {
		return next
	}
	return first
}

// kindOf goes by the outermost error in err's chain that it knows.
func kindOf(err error) errorKind {
	if err == nil {
		return unknownError
	}
	if kind := kindOfOne(err); kind != unknownError {
		return kind
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		worst := unknownError
		for _, one := range joined.Unwrap() {
			worst = max(worst, kindOf(one))
		}
		return worst
	}
	return kindOf(errors.Unwrap(err))
}

//nolint:errorlint // kindOf walks the chain
func kindOfOne(err error) errorKind {
	switch err {
	case sql.ErrNoRows, responsecache.ErrNotFound:
		return notFound
	case ErrNoVerdict, context.Canceled, sql.ErrTxDone:
		return callersError
	case io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, driver.ErrBadConn, sql.ErrConnDone:
		return serverTrouble
	}
	switch err := err.(type) {
	case ConnectError, *net.OpError, *net.DNSError:
		return serverTrouble
	case interface{ Timeout() bool }:
		if err.Timeout() {
			return serverTrouble
		}
	}
	return kindOfDriverError(err)
}

// ofGuardedCall gives a status to a result that has only an error.
//
// An unknown error from a database driver does not count: the drivers' ways to
// report trouble are known, and their ways to reject a call are endless. Any
// other unknown error counts, since the application chose to report it.
func (res Result) ofGuardedCall(call Guarded) Result {
	if res.Status != 0 {
		return res
	}
	switch kind := kindOf(res.Err); {
	case res.Err == nil, kind == notFound:
		res.Status, res.Err = success, nil
	case kind == rejected, kind == callersError, kind == unknownError && call.Database:
		res.Status = clientError
	default:
		res.Status = serverError
	}
	return res
}
