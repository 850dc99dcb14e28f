package responsecache

import (
	"bytes"
	"net/http"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/responsecache/internal/rfc9111"
	"github.com/snowshed/snowshed/responsecache/internal/store"
)

// cacheName is this cache's name in Cache-Status (RFC 9211).
const cacheName = "snowshed"

// addStatus puts this cache after any that the response came through. An
// empty status adds nothing.
func addStatus(h http.Header, status string) {
	if status != "" {
		h.Add("Cache-Status", cacheName+"; "+status)
	}
}

// hitStamps are the two headers of a hit that change, made once a second.
type hitStamps struct {
	age, ttl         time.Duration
	ageLine, hitLine []string
}

func (h *head) stampsFor(c store.Copy) *hitStamps {
	age, ttl := (h.age+c.Age)/time.Second, c.FreshFor/time.Second
	if c.FreshFor <= 0 {
		ttl--
	}
	s := h.stamps.Load()
	if s == nil || s.age != age || s.ttl != ttl {
		s = &hitStamps{
			age: age, ageLine: []string{strconv.FormatInt(int64(age), 10)},
			ttl: ttl, hitLine: []string{cacheName + "; hit; ttl=" + strconv.FormatInt(int64(ttl), 10)},
		}
		h.stamps.Store(s)
	}
	return s
}

// isJointList reports whether outer middleware and handler each add their own to a header.
func isJointList(name string) bool {
	switch name {
	case "Vary", "Link", "Via", "Cache-Status", "Set-Cookie", "Server-Timing", "Ratelimit", "Ratelimit-Policy":
		return true
	}
	return false
}

// setField replaces what outer middleware has set, except in a joint list.
func setField(to http.Header, name string, values []string) {
	if isJointList(name) {
		if outer := to[name]; len(outer) > 0 {
			values = append(outer[:len(outer):len(outer)], values...)
		}
	}
	to[name] = values
}

func (h *head) copyTo(to http.Header) {
	for _, f := range h.fields {
		setField(to, f.name, f.values)
	}
}

// copyHitTo is copyTo for a copy that no request was sent for.
func (h *head) copyHitTo(to http.Header, c store.Copy) {
	h.copyTo(to)
	stamps := h.stampsFor(c)
	to["Age"] = stamps.ageLine
	setField(to, "Cache-Status", stamps.hitLine)
}

// markDegraded says why a stale copy stands in, and keeps it out of caches downstream.
func markDegraded(h http.Header, why string) {
	h.Set("Snowshed-Degraded", why)
	h.Set("Cache-Control", "no-store")
	for _, name := range []string{"Expires", "Cdn-Cache-Control", "Surrogate-Control"} {
		delete(h, name)
	}
}

// send writes as much of the response as r asks for. Its headers are in w already.
func (h *head) send(w http.ResponseWriter, r *http.Request, body []byte) (status int) {
	if h.status == http.StatusOK {
		if rfc9111.NotModified(r.Header, h.header) {
			return sendNotModified(w)
		}
		if r.Method == http.MethodGet && len(r.Header["Range"]) > 0 {
			modified, _ := http.ParseTime(h.header.Get("Last-Modified"))
			delete(w.Header(), "Content-Length")
			http.ServeContent(&relay{ResponseWriter: w, before: func(code int) { status = code }}, r, "", modified, bytes.NewReader(body))
			return status
		}
	}
	w.WriteHeader(h.status)
	if r.Method != http.MethodHead && len(body) > 0 {
		_, _ = w.Write(body) // a client that has left needs nothing more
	}
	return h.status
}

func sendNotModified(w http.ResponseWriter) int {
	for _, name := range []string{"Content-Length", "Content-Type", "Content-Encoding"} {
		delete(w.Header(), name)
	}
	w.WriteHeader(http.StatusNotModified)
	return http.StatusNotModified
}
