package httpcache_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/redistest"
)

var (
	stock     = httpcache.Item{Key: "stock", Tags: []string{"shop", "stock"}, Lifetime: lifetime{TTL: time.Minute, NegativeTTL: time.Second, StaleIfError: time.Hour}}
	errSource = errors.New("the database is down")
)

func yields[T any](value T, err error) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return value, err }
}

// wantRead reads stock with a loader that yields loaded and loadErr.
func wantRead(t *testing.T, cache *httpcache.Cache, loaded int, loadErr error, want int, wantErr error) {
	t.Helper()
	if got, err := httpcache.ReadThrough(t.Context(), cache, stock, yields(loaded, loadErr)); got != want || !errors.Is(err, wantErr) {
		t.Errorf("read %d, %v; want %d, %v", got, err, want, wantErr)
	}
}

func TestReadThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, notFound := newCache(t, httpcache.Config{}), httpcache.ErrNotFound
		wantRead(t, cache, 0, fmt.Errorf("row 7: %w", notFound), 0, notFound)
		wantRead(t, cache, 1, nil, 0, notFound)
		time.Sleep(time.Second)
		wantRead(t, cache, 1, nil, 1, nil)
		wantRead(t, cache, 2, nil, 1, nil)
		time.Sleep(time.Minute)
		wantRead(t, cache, 0, errSource, 1, nil)
		cache.Invalidate(t.Context(), change{Tags: []string{"shop"}})
		wantRead(t, cache, 0, errSource, 0, errSource)

		if got, err := httpcache.ReadThrough(t.Context(), cache, stock, yields("another type", nil)); got != "another type" || err != nil {
			t.Errorf("read %q, %v", got, err)
		}
		wantRead(t, cache, 3, nil, 3, nil)
		if _, err := httpcache.ReadThrough(t.Context(), cache, httpcache.Item{Key: "no TTL"}, yields(1, nil)); err == nil {
			t.Error("an item without a TTL was accepted")
		}
	})
}

func TestReadersShareALoadButNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := newCache(t, httpcache.Config{})
		var loads atomic.Int64
		together(20, func(int) reply {
			got, err := httpcache.ReadThrough(t.Context(), cache, stock, func(context.Context) ([]int64, error) {
				time.Sleep(time.Second)
				return []int64{loads.Add(1)}, nil
			})
			if err != nil || got[0] != 1 {
				t.Errorf("read %v, %v", got, err)
			}
			clear(got)
			return nil
		})
	})
}

func TestGuardIsNotWaitedForWhenThereIsACopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, item := newCache(t, httpcache.Config{}), stock
		var waits []bool
		item.Guard = func(ctx context.Context, mayWait bool, call func(context.Context) error) error {
			if waits = append(waits, mayWait); !mayWait {
				return errSource
			}
			return call(ctx)
		}
		for i := range 2 {
			if got, err := httpcache.ReadThrough(t.Context(), cache, item, yields(i+1, nil)); got != 1 || err != nil {
				t.Errorf("read %d, %v", got, err)
			}
			time.Sleep(time.Minute)
		}
		if !slices.Equal(waits, []bool{true, false}) {
			t.Errorf("mayWait was %v", waits)
		}
	})
}

func TestWriteThrough(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		for _, cache := range []*httpcache.Cache{newCache(t, httpcache.Config{}), f.join().cache} {
			write := func(value int, err error) {
				if _, got := httpcache.WriteThrough(t.Context(), cache, stock, yields(value, err)); !errors.Is(got, err) {
					t.Errorf("the write returned %v", got)
				}
			}
			write(1, nil)
			wantRead(t, cache, 0, errSource, 1, nil)
			write(2, errSource) // it may have committed
			wantRead(t, cache, 0, errSource, 1, nil)
			wantRead(t, cache, 2, nil, 2, nil)
			write(3, nil)
		}
		wantRead(t, f.join().cache, 0, errSource, 3, nil)
	})
}

func TestOvertakenWriterStoresNothing(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		a, b, alone := f.join().cache, f.join().cache, newCache(t, httpcache.Config{})
		for _, pair := range [][2]*httpcache.Cache{{alone, alone}, {a, a}, {a, b}} {
			_, _ = httpcache.WriteThrough(t.Context(), pair[0], stock, func(ctx context.Context) (int, error) {
				_, err := httpcache.WriteThrough(ctx, pair[1], stock, yields(2, nil))
				return 1, err
			})
			wantRead(t, pair[0], 2, nil, 2, nil)
		}
		wantRead(t, f.join().cache, 2, nil, 2, nil)
	})
}

func TestRacingWritersLeaveTheLastValue(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		all := []*instance{f.join(), f.join(), f.join()}
		var db atomic.Int64
		for range 10 {
			var writers sync.WaitGroup
			for i := range 4 {
				writers.Go(func() {
					_, _ = httpcache.WriteThrough(t.Context(), all[i%3].cache, stock, func(context.Context) (int64, error) {
						defer time.Sleep(rand.N(3 * time.Millisecond))
						return db.Add(1), nil
					})
				})
			}
			writers.Wait()
			for _, in := range all {
				redistest.Eventually(t, "the last value", func() bool {
					got, _ := httpcache.ReadThrough(t.Context(), in.cache, stock, yields(db.Load(), nil))
					return got == db.Load()
				})
			}
		}
	})
}
