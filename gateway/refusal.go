package gateway

import (
	"bytes"
	"encoding/json"
	"html/template"
	"net/http"
	"strconv"
	"strings"
)

const (
	limitedMessage  = "Too many requests, please slow down."
	notFoundMessage = "Not found."
)

// Values of headers that many responses share.
var (
	noStore       = []string{"no-store"}
	problemJSON   = []string{"application/problem+json"}
	htmlPage      = []string{"text/html; charset=utf-8"}
	refusedStatus = []string{"snowshed; detail=refused"}
)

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

type refusalPage struct{ json, html []byte }

func newRefusalPage(status int, message string) refusalPage {
	p := problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: message}
	var page bytes.Buffer
	// Neither can fail on strings and a buffer.
	body, _ := json.Marshal(p)
	_ = pageTemplate.Execute(&page, p)
	return refusalPage{json: append(body, '\n'), html: page.Bytes()}
}

// refusalPages are those that a flood asks for, made once.
type refusalPages map[int]refusalPage

func newRefusalPages(busyMessage string) refusalPages {
	return refusalPages{
		http.StatusServiceUnavailable: newRefusalPage(http.StatusServiceUnavailable, busyMessage),
		http.StatusTooManyRequests:    newRefusalPage(http.StatusTooManyRequests, limitedMessage),
		http.StatusNotFound:           newRefusalPage(http.StatusNotFound, notFoundMessage),
	}
}

// turnAway refuses a request before it reaches the backend's gates, and
// reports whether it did: in shadow it only takes note.
func (x *exchange) turnAway(outcome Outcome, refusal Refusal) bool {
	x.conclude(outcome, "")
	if x.route.Mode != Enforce {
		return false
	}
	if h := x.w.Header(); x.route.cache != nil && len(h["Cache-Status"]) == 0 {
		h["Cache-Status"] = refusedStatus
	}
	x.refuse(refusal)
	return true
}

func (x *exchange) refuse(refusal Refusal) {
	p, h := x.route.policy, x.w.Header()
	x.event.Status = refusal.Status
	h["Cache-Control"] = noStore
	if refusal.RetryAfter > 0 {
		h["Retry-After"] = []string{strconv.FormatInt(wholeSeconds(refusal.RetryAfter), 10)}
	}
	if p.cfg.Render != nil {
		p.cfg.Render(x.w, x.r, refusal)
		return
	}

	page, ready := p.refusals[refusal.Status]
	if !ready {
		page = x.route.complaints[refusal.Message]
	}
	body := page.json
	h["Content-Type"] = problemJSON
	if wantsPage(x.r) {
		body, h["Content-Type"] = page.html, htmlPage
	}
	x.w.WriteHeader(refusal.Status)
	_, _ = x.w.Write(body) // a client that has left needs nothing more
}

// wantsPage recognises a browser's navigation, which names HTML ahead of any JSON.
func wantsPage(r *http.Request) bool {
	before, _, found := strings.Cut(strings.Join(r.Header["Accept"], ","), "text/html")
	return found && !strings.Contains(before, "json")
}
