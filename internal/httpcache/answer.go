package httpcache

import (
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/internal/httpcache/bodies"
	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// maxRanges is the most ranges that a request may ask for. With more it gets the whole body.
const maxRanges = 16

// send writes as much of e as the request asks for; the headers are in the
// writer already. A caller must not use e afterwards, or a slow client would
// keep it in memory.
func (v *lookup) send(source Source, e *store.Entry) Answer {
	h := headOf(e)
	status := int(h.Status)
	var lost error
	switch {
	case h.Status == http.StatusOK && v.fields.has(hasCondition) && rfc9111.NotModified(v.r.Header, h.header):
		status = sendNotModified(v.w)
	case h.Status == http.StatusOK && v.fields.has(hasRange) && v.mayAnswerRange(h):
		status, lost = sendRange(v.w, v.r, h, v.route.cache.bodies.Open(v.clientFor(len(e.Body)), &e.Body))
	default:
		v.w.WriteHeader(status)
		if v.r.Method != http.MethodHead && len(e.Body) > 0 {
			lost = v.route.cache.bodies.Send(v.w, v.clientFor(len(e.Body)), &e.Body)
		}
	}
	return Answer{Source: source, Status: status, Lost: lost != nil}
}

// clientFor tells the request's client from others, if a body of that size is counted against it.
func (v *lookup) clientFor(size int) string {
	if v.client != "" || size <= bodies.Uncounted {
		return v.client
	}
	if v.from != nil {
		v.client = v.from.Caller()
	}
	if v.client == "" {
		v.client, _, _ = net.SplitHostPort(v.r.RemoteAddr)
	}
	return v.client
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
