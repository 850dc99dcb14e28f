package httpcache

import (
	"net/http"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// Under Policy.Shadow the cache leaves every response alone, but remembers,
// without their bodies, which ones it would have stored. It sees only this
// process's requests, and one variant of each URL.

func (f *Fill) joinInShadow() {
	key := f.key
	key.text = "s" + key.text
	q := f.route.storeQuery(key, f.miss.Tags)
	q.Alone = true
	result, _ := f.route.cache.store.Fetch(f.ctx, &q) // one that is alone waits for nothing that could fail
	if result.Load != nil {
		f.load, f.HasCopy = result.Load, result.Load.HasCopy
		return
	}
	f.route.cache.store.Slide(result.Copy)
	f.Needless = true
}

// noteInShadow judges a response by its header.
func (f *Fill) noteInShadow(status int, requested time.Time) {
	if f.load == nil || f.r.Method == http.MethodHead {
		return
	}
	if t, ok := f.storageFor(status, f.w.Header(), requested); ok {
		f.wouldStore = &store.Value{Life: t.life}
	}
}

func (f *Fill) commitInShadow() {
	if f.wouldStore != nil {
		f.load.Commit(f.ctx, f.wouldStore)
	}
	f.load = nil
}
