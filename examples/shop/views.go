package main

import (
	"context"
	"log/slog"
	"net/http"
	"path"
	"strconv"
	"sync"
	"time"

	"github.com/snowshed/snowshed/examples/shop/internal/store"
	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/writebehind"
)

// viewCounter counts the product pages that were served, cached ones too. It
// submits a second's views as one value, so that no page waits for Redis.
type viewCounter struct {
	*writebehind.Writer[store.Views]
	mu     sync.Mutex
	unsent store.Views
}

func countViews(gw *gateway.Gateway, db *store.Store, log *slog.Logger) (*viewCounter, error) {
	writer, err := writebehind.New(writebehind.Config[store.Views]{
		Link:     gw.Link(),
		Guard:    gw.Guard("db", queue.Low),
		Name:     "views",
		Every:    2 * time.Second,
		Logger:   log,
		Volatile: true, // the embedded Redis keeps nothing on disk
		Merge:    store.Views.Add,
		Apply: func(ctx context.Context, batch []writebehind.Write[store.Views]) error {
			// There is one key, so a batch is one merged write.
			return db.AddViews(ctx, batch[0].ID, batch[0].Value)
		},
	})
	if err != nil {
		return nil, err
	}
	v := &viewCounter{Writer: writer, unsent: store.Views{}}
	gw.Observe(func(r *http.Request, e gateway.Event) {
		if e.Route != "product" || e.Status != http.StatusOK {
			return
		}
		if id, err := strconv.Atoi(path.Base(r.URL.Path)); err == nil {
			v.add(store.Views{id: 1})
		}
	})
	return v, nil
}

func (v *viewCounter) add(views store.Views) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.unsent.Add(views)
}

// run submits each second, and once more when ctx ends.
func (v *viewCounter) run(ctx context.Context) {
	for ticks := time.Tick(time.Second); ctx.Err() == nil; {
		select {
		case <-ticks:
		case <-ctx.Done():
		}
		v.submit(context.WithoutCancel(ctx))
	}
}

func (v *viewCounter) submit(ctx context.Context) {
	v.mu.Lock()
	views := v.unsent
	v.unsent = store.Views{}
	v.mu.Unlock()
	if len(views) == 0 {
		return
	}
	if _, err := v.Submit(ctx, "products", views); err != nil {
		v.add(views) // Redis is away, so they wait here
	}
}
