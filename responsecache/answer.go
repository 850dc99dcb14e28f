package responsecache

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/responsecache/internal/bodies"
	"github.com/snowshed/snowshed/responsecache/internal/rfc9111"
	"github.com/snowshed/snowshed/responsecache/internal/store"
)

// cacheName is this cache's name in Cache-Status (RFC 9211).
const cacheName = "snowshed"

const degradedHeader = "Snowshed-Degraded"

// refusedStatus is the Cache-Status of a request that got neither a copy nor a call of the backend.
const refusedStatus = "detail=refused"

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
	h.Set(degradedHeader, why)
	h.Set("Cache-Control", "no-store")
	for _, name := range []string{"Expires", "Cdn-Cache-Control", "Surrogate-Control"} {
		delete(h, name)
	}
}

// maxRanges is the most ranges that a request may ask for. With more it gets the whole body.
const maxRanges = 16

// send writes as much of e as the request asks for; the headers are in the
// writer already. A caller must not use e afterwards, or a slow client would
// keep it in memory.
func (v *lookup) send(answer Answer, e *store.Entry) (_ Answer, err error) {
	h := headOf(e)
	switch answer.Status = h.status; {
	case h.status == http.StatusOK && v.fields.has(hasCondition) && rfc9111.NotModified(v.r.Header, h.header):
		answer.Status = sendNotModified(v.w)
	case h.status == http.StatusOK && v.fields.has(hasRange) && v.mayAnswerRange(h):
		answer.Status, err = sendRange(v.w, v.r, h, v.route.cache.bodies.Open(&e.Body))
	default:
		v.w.WriteHeader(h.status)
		if v.r.Method != http.MethodHead && len(e.Body) > 0 {
			err = v.route.cache.bodies.Send(v.w, &e.Body)
		}
	}
	answer.Sent = err != nil
	return answer, err
}

func (v *lookup) mayAnswerRange(h *head) bool {
	ranges := 1 + strings.Count(v.r.Header.Get("Range"), ",")
	if h.encoding != "" && ranges > 1 { // Content-Encoding would describe the multipart body
		return false
	}
	return v.r.Method == http.MethodGet && ranges <= maxRanges && !v.compressedFurtherOut(h)
}

// compressedFurtherOut reports whether outer middleware may compress the
// response, which a Content-Range would then not describe. Such middleware has
// set Content-Encoding by now, or has put Accept-Encoding in Vary.
func (v *lookup) compressedFurtherOut(h *head) bool {
	header := v.w.Header()
	if len(header["Content-Encoding"]) > len(h.header["Content-Encoding"]) {
		return true
	}
	outer := header["Vary"][:max(len(header["Vary"])-len(h.header["Vary"]), 0)]
	return rfc9111.AcceptsCompression(v.r.Header[acceptEncoding]) &&
		slices.Contains(rfc9111.VaryNames(http.Header{"Vary": outer}), acceptEncoding)
}

func sendRange(w http.ResponseWriter, r *http.Request, h *head, body *bodies.Reader) (status int, err error) {
	defer body.Close()
	modified, _ := http.ParseTime(h.header.Get("Last-Modified"))
	delete(w.Header(), "Content-Length")
	out := &relay{ResponseWriter: w, before: func(code int) { status = code }}
	http.ServeContent(out, r, "", modified, io.NewSectionReader(body, 0, body.Size()))
	return status, body.Err()
}

func sendNotModified(w http.ResponseWriter) int {
	for _, name := range []string{"Content-Length", "Content-Type", "Content-Encoding"} {
		delete(w.Header(), name)
	}
	w.WriteHeader(http.StatusNotModified)
	return http.StatusNotModified
}
