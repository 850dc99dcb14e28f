package httpcache

import (
	"net/http"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// cacheName is this cache's name in Cache-Status (RFC 9211).
const cacheName = "snowshed"

const degradedHeader = "Snowshed-Degraded"

// refreshing is why a stale copy is served while another request rebuilds it.
const refreshing = "refreshing"

var refusedLine = []string{cacheName + "; detail=refused"}

// MarkRefused sets the Cache-Status of a request that got neither a copy nor a call of the handler.
func (rt *Route) MarkRefused(h http.Header) {
	if !rt.policy.MinimalHeaders {
		setField(h, "Cache-Status", refusedLine)
	}
}

// addStatus puts this cache after any that the response came through. An
// empty status adds nothing.
func (rt *Route) addStatus(h http.Header, status string) {
	if status != "" && !rt.policy.MinimalHeaders {
		h.Add("Cache-Status", cacheName+"; "+status)
	}
}

// hitStamps are the two headers of a hit that change, made once a second.
type hitStamps struct {
	age, ttl         time.Duration
	ageLine, hitLine []string
}

func (h *head) stampsFor(c store.Copy) *hitStamps {
	age, ttl := (h.Age+c.Age)/time.Second, c.FreshFor/time.Second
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

// copyTo can leave out Date and Content-Length.
func (h *head) copyTo(to http.Header, noDate, noLength bool) {
	for i := range h.fields {
		switch f := &h.fields[i]; {
		case noDate && f.name == "Date", noLength && f.name == "Content-Length":
		case f.joint:
			setField(to, f.name, f.values)
		default:
			to[f.name] = f.values
		}
	}
}

// setHeaders sets the headers of a copy for which a request went to the handler.
func (v *lookup) setHeaders(c store.Copy, withAge bool, status string) {
	h, to := headOf(c.Entry), v.w.Header()
	h.copyTo(to, false, false)
	if withAge || h.Age >= time.Second {
		to["Age"] = h.stampsFor(c).ageLine
	}
	v.route.addStatus(to, status)
}

// setHitHeaders sets the headers of a copy that no request was sent for. net/http writes its
// own Date and Content-Length for less than those of a handler, the latter if counted is true.
func (v *lookup) setHitHeaders(c store.Copy, counted bool) {
	h, to := headOf(c.Entry), v.w.Header()
	withAge := v.route.statesAge(h, to)
	h.copyTo(to, !withAge, counted)
	if !withAge {
		return
	}
	stamps := h.stampsFor(c)
	to["Age"] = stamps.ageLine
	if !v.route.policy.MinimalHeaders {
		setField(to, "Cache-Status", stamps.hitLine)
	}
}

// statesAge reports whether a copy is sent with its Age and its own Date.
func (rt *Route) statesAge(h *head, outer http.Header) bool {
	return !rt.policy.MinimalHeaders || h.ageMatters || hasLifetime(outer)
}

// hasLifetime reports whether a cache downstream could take a lifetime from h.
func hasLifetime(h http.Header) bool {
	return len(h) > 0 && len(h["Cache-Control"])+len(h["Expires"])+len(h["Last-Modified"])+len(h["Cdn-Cache-Control"])+len(h["Surrogate-Control"]) > 0
}

// serverBuffer is the largest body that net/http holds back, to add its length.
const serverBuffer = 2048

// serverCounts reports whether the server will add the Content-Length of the copy
// found. Only a hit in memory is sure, since an answer at the deadline is flushed.
func (l *Lookup) serverCounts() bool {
	r, size := l.r, len(l.found.Body)
	return size > 0 && size <= serverBuffer && r.Method == http.MethodGet && r.ProtoAtLeast(1, 1) && r.Context().Value(http.LocalAddrContextKey) != nil
}

// markDegraded says why a stale copy stands in, and keeps it out of caches downstream.
func markDegraded(h http.Header, why string) {
	h.Set(degradedHeader, why)
	h.Set("Cache-Control", "no-store")
	for _, name := range []string{"Expires", "Cdn-Cache-Control", "Surrogate-Control"} {
		delete(h, name)
	}
}
