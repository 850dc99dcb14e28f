package httpcache

import (
	"errors"
	"fmt"

	"github.com/snowshed/snowshed/internal/httpcache/store"
)

var (
	// ErrInterrupted marks a failure that may be one call's alone, so that a request that waited for it tries once more.
	ErrInterrupted = store.ErrInterrupted
	// ErrOverdue means that another request's rebuild outlasted Policy.Patience.
	ErrOverdue = store.ErrOverdue
	// ErrServerError means that the handler answered 5xx.
	ErrServerError = errors.New("the handler failed")
	// ErrCutOff means that a body is not whole.
	ErrCutOff = fmt.Errorf("its body was cut off: %w", ErrInterrupted)
)
