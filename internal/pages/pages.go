// Package pages writes the answers that are Snowshed's own: a small page for a
// browser, and the same facts as problem JSON (RFC 9457) for any other client.
//
// A page needs no JavaScript and loads nothing. It returns by itself through the
// Refresh header, so that an operator's template does too, and only after a read,
// so that no write is ever sent again.
//
// These answers come in floods, so little is done for each one: JSON is appended
// to a prepared start, and a rendered page is kept for the next visitor.
package pages

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/httpx"
)

// Kind says which page it is. It is also the key of the page's message among the texts.
type Kind string

// The kinds of page.
const (
	Busy     Kind = "busy"
	Limited  Kind = "limited"
	Quota    Kind = "quota" // a quota is used up
	Blocked  Kind = "blocked"
	NotFound Kind = "not_found"
	Refused  Kind = "refused" // any other mistake of the client's

	Accepted    Kind = "accepted"    // a deferred write waits
	Done        Kind = "done"        // it has been applied
	Unconfirmed Kind = "unconfirmed" // it may or may not have been

	Waiting Kind = "waiting" // the visitor has a place in a room's line
	Stopped Kind = "stopped" // so has this one, but the line stands still
	NoPass  Kind = "no_pass" // a write from a visitor who has not been let in
)

var statuses = map[Kind]int{
	Busy: 503, Limited: 429, Quota: 429, Blocked: 403, NotFound: 404, Refused: 400,
	Accepted: 202, Done: 200, Unconfirmed: 502,
	Waiting: 503, Stopped: 503, NoPass: 503,
}

// Page holds the facts of one answer. Only Kind is required.
type Page struct {
	Kind Kind
	// Status replaces the usual one of the kind.
	Status int
	// Detail is English, for a programmer. In JSON it replaces the kind's message.
	Detail string
	// Reason is the value of Snowshed-Degraded, which the caller sets.
	Reason string
	// RetryAfter is the least time until another try is of use. A page in a
	// room's line returns after just that, and any other a random while later.
	RetryAfter time.Duration
	// Restarts is when a quota starts again, in the quota's time zone.
	Restarts time.Time
	// Ahead is how many people are ahead in the line, and Wait how long that should take, or 0 if unknown.
	Ahead int
	Wait  time.Duration
	// MaybeApplied says that a write had reached its handler.
	MaybeApplied bool
	// Back is the path to which the page links. For a write it defaults to where the visitor came from.
	Back string
}

// StatusCode is the status with which p is sent.
func (p Page) StatusCode() int {
	if p.Status != 0 {
		return p.Status
	}
	return statuses[p.Kind]
}

// InLine reports whether p is for a visitor who holds a place in a room's line.
func (p Page) InLine() bool { return p.Kind == Waiting || p.Kind == Stopped }

// Values of headers that many responses share.
var (
	noStore     = []string{"no-store"}
	problemJSON = []string{"application/problem+json"}
	htmlPage    = []string{"text/html; charset=utf-8"}
)

// SetHeaders keeps an answer out of caches, and says when to try again unless that is 0.
func SetHeaders(h http.Header, retryAfter time.Duration) {
	h["Cache-Control"] = noStore
	if retryAfter > 0 {
		h["Retry-After"] = seconds(retryAfter)
	}
}

func seconds(d time.Duration) []string {
	return []string{strconv.FormatInt(httpx.WholeSeconds(d), 10)}
}

// Send answers r with p. Of r it reads only the method, the query and the headers Accept, Accept-Language and Referer.
func (s *Set) Send(w http.ResponseWriter, r *http.Request, p Page) {
	h, lang := w.Header(), s.languageOf(r)
	SetHeaders(h, p.RetryAfter)
	var body []byte
	if Wanted(r) {
		shown, returnsIn := show(p, lang, r)
		if returnsIn > 0 {
			h["Refresh"] = refresh(r, returnsIn)
		}
		if s.template == builtIn {
			allowStyle(h)
		}
		body, h["Content-Type"], h["Content-Language"] = s.html(shown), htmlPage, lang.header
	} else {
		room := jsonBuffers.Get().(*jsonBuffer)
		defer jsonBuffers.Put(room)
		body, h["Content-Type"] = lang.appendJSON(room[:0], p), problemJSON
	}
	w.WriteHeader(p.StatusCode())
	_, _ = w.Write(body) // a client that has left needs nothing more
}

// Message is what the JSON for r has as its detail.
func (s *Set) Message(r *http.Request, p Page) string {
	return cmp.Or(p.Detail, s.languageOf(r).texts[string(p.Kind)])
}

// Wanted recognises a browser's navigation, which names HTML ahead of any JSON.
func Wanted(r *http.Request) bool {
	const javaDefault = ", image/gif, image/jpeg," // HttpURLConnection asks for HTML unless it is told otherwise
	before, after, found := strings.Cut(strings.Join(r.Header["Accept"], ","), "text/html")
	return found && !strings.Contains(before, "json") && !strings.HasPrefix(after, javaDefault)
}

// LocalPath returns the path and query of a URL as a link that cannot lead to another site.
func LocalPath(address string) string {
	const maxLength = 1024 // it travels in another URL
	u, err := url.Parse(address)
	if err != nil || len(address) > maxLength {
		return "/"
	}
	local := "/" + strings.TrimLeft(u.EscapedPath(), "/")
	if u.RawQuery != "" {
		local += "?" + u.RawQuery
	}
	return local
}

// problemStart is an RFC 9457 body without its closing brace. With no type, its title is the status's own.
func problemStart(kind Kind, status int, detail string) []byte {
	body, _ := json.Marshal(struct { // which cannot fail
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
		Kind   Kind   `json:"kind"`
	}{"about:blank", http.StatusText(status), status, detail, kind})
	return body[:len(body)-1]
}

type jsonBuffer = [512]byte

var jsonBuffers = sync.Pool{New: func() any { return new(jsonBuffer) }}

func (l *locale) appendJSON(body []byte, p Page) []byte {
	start := l.problems[p.Kind]
	if p.Status != 0 || p.Detail != "" {
		start = problemStart(p.Kind, p.StatusCode(), cmp.Or(p.Detail, l.texts[string(p.Kind)]))
	}
	body = append(body, start...)
	if p.Reason != "" { // one of our own words, which need no escaping
		body = append(append(append(body, `,"reason":"`...), p.Reason...), '"')
	}
	if p.RetryAfter > 0 {
		body = strconv.AppendInt(append(body, `,"retry_after":`...), httpx.WholeSeconds(p.RetryAfter), 10)
	}
	if !p.Restarts.IsZero() {
		body = append(p.Restarts.AppendFormat(append(body, `,"restarts":"`...), time.RFC3339), '"')
	}
	if p.InLine() {
		body = strconv.AppendInt(append(body, `,"ahead":`...), int64(p.Ahead), 10)
	}
	if p.Wait > 0 {
		body = strconv.AppendInt(append(body, `,"wait":`...), httpx.WholeSeconds(p.Wait), 10)
	}
	if p.MaybeApplied {
		body = append(body, `,"maybe_applied":true`...)
	}
	return append(body, "}\n"...)
}
