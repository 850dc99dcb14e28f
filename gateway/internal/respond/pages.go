package respond

import (
	"bytes"
	"encoding/json"
	"html/template"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/httpx"
)

// Refusal is an answer of the gateway's own.
type Refusal struct {
	Status     int
	Message    string
	Reason     string
	RetryAfter time.Duration
}

// Pages writes refusals as problem JSON, or as HTML for a browser.
type Pages struct {
	// Render, if set, writes the status and the body instead.
	Render func(http.ResponseWriter, *http.Request, Refusal)
	CORS   *CORS

	prepared map[pageKey]page
}

type pageKey struct {
	status  int
	message string
}

type page struct{ json, html []byte }

// Prepare renders a refusal ahead of time, so that a flood of it is cheap. Call it before any Send.
func (p *Pages) Prepare(status int, message string) {
	if p.prepared == nil {
		p.prepared = map[pageKey]page{}
	}
	if key := (pageKey{status, message}); p.prepared[key].json == nil {
		p.prepared[key] = newPage(status, message)
	}
}

// Clone returns Pages to which more can be added while p is in use.
func (p *Pages) Clone() *Pages {
	return &Pages{Render: p.Render, CORS: p.CORS, prepared: maps.Clone(p.prepared)}
}

// Values of headers that many responses share.
var (
	noStore     = []string{"no-store"}
	problemJSON = []string{"application/problem+json"}
	htmlPage    = []string{"text/html; charset=utf-8"}
)

// Send writes the refusal.
func (p *Pages) Send(w http.ResponseWriter, r *http.Request, refusal Refusal) {
	h := w.Header()
	h["Cache-Control"] = noStore
	p.CORS.Allow(h, r)
	if refusal.RetryAfter > 0 {
		setRetryAfter(h, refusal.RetryAfter)
	}
	if p.Render != nil {
		p.Render(w, r, refusal)
		return
	}

	page, ok := p.prepared[pageKey{refusal.Status, refusal.Message}]
	if !ok {
		page = newPage(refusal.Status, refusal.Message)
	}
	body := page.json
	h["Content-Type"] = problemJSON
	if wantsPage(r) {
		body, h["Content-Type"] = page.html, htmlPage
	}
	w.WriteHeader(refusal.Status)
	_, _ = w.Write(body) // a client that has left needs nothing more
}

func setRetryAfter(h http.Header, d time.Duration) {
	h["Retry-After"] = []string{strconv.FormatInt(httpx.WholeSeconds(d), 10)}
}

// wantsPage recognises a browser's navigation, which names HTML ahead of any JSON.
func wantsPage(r *http.Request) bool {
	before, _, found := strings.Cut(strings.Join(r.Header["Accept"], ","), "text/html")
	return found && !strings.Contains(before, "json")
}

var pageTemplate = template.Must(template.New("").Parse(`<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{{.Detail}}</title>
<body style="font: 1.25rem/1.5 system-ui, sans-serif; max-width: 32rem; margin: 25vh auto 0; padding: 0 1rem; text-align: center">
<p dir="auto">{{.Detail}}</p>
`))

// problem is an RFC 9457 body. With no type, its title is the status's own.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func newPage(status int, message string) page {
	p := problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: message}
	var html bytes.Buffer
	// Neither can fail on strings and a buffer.
	body, _ := json.Marshal(p)
	_ = pageTemplate.Execute(&html, p)
	return page{json: append(body, '\n'), html: html.Bytes()}
}
