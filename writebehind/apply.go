package writebehind

import (
	"bytes"
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"net"
	"strconv"
	"sync/atomic"

	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/seal"
)

func (w *Writer[T]) apply(ctx context.Context, _ string, runs []journal.Run) journal.Result {
	var batch []Write[T]
	for _, run := range runs {
		for i, entry := range run {
			s, err := decode[T](w, entry.Data)
			switch {
			case errors.Is(err, seal.ErrUnknownSecret):
				return journal.Result{Verdict: journal.Rejected, Reason: journal.ReasonUnreadable, Detail: err.Error(), Needs: journal.SecretOffer(seal.IDOf(entry.Data))}
			case err != nil:
				return journal.Result{Verdict: journal.Rejected, Reason: journal.ReasonUnreadable, Detail: err.Error()}
			case i == 0 || w.cfg.Merge == nil:
				batch = append(batch, Write[T]{ID: entry.ID, Key: string(s.Key), Value: s.Value, Count: 1})
			default:
				last := &batch[len(batch)-1]
				last.ID, last.Value, last.Count = run[0].ID+"-"+strconv.Itoa(i+1), w.cfg.Merge(last.Value, s.Value), i+1
			}
		}
	}
	return w.guarded(ctx, batch)
}

// decode also reads what was stored before there was a secret.
func decode[V, T any](w *Writer[T], data []byte) (s stored[V], err error) {
	if !bytes.HasPrefix(data, []byte("{")) {
		if data, err = w.keys.Open(w.cfg.Name, data); err != nil {
			return s, err
		}
	}
	err = json.Unmarshal(data, &s)
	return s, err
}

func (w *Writer[T]) guarded(ctx context.Context, batch []Write[T]) journal.Result {
	var result atomic.Pointer[journal.Result] // a guard may return before its call has
	call := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, w.cfg.Timeout)
		defer cancel()
		result.Store(&journal.Result{Verdict: journal.Failed, Detail: "Apply did not return", Unexplained: true})
		switch err := w.cfg.Apply(ctx, batch); {
		case err == nil:
			result.Store(&journal.Result{Verdict: journal.Applied})
		case errors.Is(err, ErrRejected): // the database works, so the guard is told of no failure
			result.Store(&journal.Result{Verdict: journal.Rejected, Detail: err.Error()})
		default:
			result.Store(&journal.Result{Verdict: journal.Failed, Detail: err.Error(), Unavailable: unreachable(err), Unexplained: true})
			return err
		}
		return nil
	}
	if w.cfg.Guard == nil {
		_ = call(ctx) // it is in result
	} else if err := w.cfg.Guard(ctx, true, call); result.Load() == nil {
		w.refusal.Store(&err)
		return journal.Result{Verdict: journal.Postponed}
	}
	w.refusal.Store(nil)
	return *result.Load()
}

// unreachable reports whether err says that the database did not answer, and so nothing of the write.
func unreachable(err error) bool {
	_, isNet := errors.AsType[net.Error](err) // as a passed deadline is too
	return isNet || errors.Is(err, driver.ErrBadConn)
}
