package responsecache

import (
	"context"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// Shadow sends every request to origin and leaves its response alone, but
// remembers, without their bodies, which responses Serve would have stored.
// Attempt.Needless then tells origin that Serve would have had a hit. It sees
// only this process's requests, and one variant of each URL. It is for package gateway.
func (rt *Route) Shadow(ctx context.Context, w http.ResponseWriter, r *http.Request, origin Origin) error {
	_, err := abortIfSent(rt.ShadowGated(ctx, w, r, openGate{origin}))
	return err
}

// ShadowGated is Shadow for package gateway, as ServeGated is Serve. It calls
// only Tags and Fetch, and sets only Answer.Sent.
func (rt *Route) ShadowGated(ctx context.Context, w http.ResponseWriter, r *http.Request, origin Gate) (answer Answer, err error) {
	v := lookup{r: r}
	if bypass := v.begin(rt); bypass != "" {
		return rt.pass(ctx, w, r, origin, Attempt{}, "")
	}
	key := v.key
	key.text = "s" + key.text

	q := rt.storeQuery(key, origin.Tags())
	q.Alone = true
	q.Load = func(ctx context.Context, attempt *store.Attempt) (value *store.Value, err error) {
		requested := time.Now()
		out := &relay{ResponseWriter: w, before: func(status int) {
			if t, ok := rt.policy.storageFor(status, w.Header(), requested); ok && r.Method == http.MethodGet {
				value = &store.Value{Life: t.life}
			}
		}}
		answer, err = rt.pass(ctx, out, r, origin, Attempt{HasCopy: attempt.HasCopy}, "")
		return value, err
	}
	result, err := rt.cache.store.Fetch(ctx, &q)
	if result.Source == store.Stored && result.Despite == nil {
		rt.cache.store.Slide(result.Copy)
		return rt.pass(ctx, w, r, origin, Attempt{Needless: true}, "")
	}
	if err == nil {
		err = result.Despite
	}
	return answer, err
}
