package pages

import (
	"bytes"
	"cmp"
	_ "embed"
	"html/template"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/httpx"
)

//go:embed page.html
var builtInTemplate string

var builtIn = template.Must(template.New("page").Parse(builtInTemplate))

// view is what a template is given. All of its texts are in one language.
type view struct {
	Lang, Kind     string
	Status         int
	Title, Message string
	Facts          []fact
	// Note says what happens next, or what has become of a write.
	Note string
	// Returns says that the page reloads by itself.
	Returns bool
	// Back is empty on a page that has no link.
	Back, BackLabel string
}

type fact struct{ Label, Value string }

// shown is a Page as a visitor sees it. Its numbers are rounded, so that a
// hundred thousand visitors see only a few hundred different pages.
type shown struct {
	lang           *locale
	kind           Kind
	status, ahead  int
	wait, retry    time.Duration
	restarts       string
	note           string // the key of a text
	returns        bool
	detail, backTo string
}

const (
	// A crowd that was turned away in one second comes back over this long.
	spread = 8 * time.Second
	// Nobody sits in front of a page for longer than this.
	longestReturn = time.Hour
)

// show also returns when the page reloads, or 0 if it does not.
func show(p Page, lang *locale, r *http.Request) (s shown, returnsIn time.Duration) {
	s = shown{lang: lang, kind: p.Kind, status: p.StatusCode(), ahead: twoDigits(p.Ahead), wait: rounded(p.Wait), backTo: p.Back}
	if p.Kind == Refused && lang.english {
		s.detail = p.Detail
	}
	if !p.Restarts.IsZero() {
		s.restarts = p.Restarts.Format("2006-01-02 15:04 MST")
	}
	retry := p.RetryAfter
	switch {
	case !httpx.IsSafe(r.Method):
		s.note = "not_sent"
		if p.MaybeApplied {
			s.note = string(Unconfirmed)
		}
		if s.backTo == "" {
			s.backTo = LocalPath(r.Referer())
		}
	case p.InLine():
		s.note, returnsIn = "keep_open", max(retry, time.Second)
	case retry > 0 && retry <= longestReturn && p.Kind != Blocked:
		retry += time.Second + rand.N(spread+retry/10)
		s.note, returnsIn = "returns", retry
	}
	if p.Kind == Accepted { // the visitor has nothing to try again
		s.note = "result_follows"
	} else if !p.InLine() {
		s.retry = rounded(retry)
	}
	s.returns = returnsIn > 0
	return s, returnsIn
}

// refresh is the Refresh header that loads r's page again. Without a URL, a browser
// at an address with a #fragment would only scroll there, and stay for good. The URL is
// a query alone, since a load balancer may have rewritten the path that we see.
func refresh(r *http.Request, after time.Duration) []string {
	const maxQuery = 2048 // nginx takes 4 KiB of headers
	value := seconds(after)
	if _, query, _ := strings.Cut(cmp.Or(r.RequestURI, r.URL.RequestURI()), "?"); len(query) <= maxQuery {
		value[0] += "; url=?" + query
	}
	return value
}

// allowStyle lets the built-in page keep its style under a policy that outer middleware has
// set for the application's pages. Of two directives with one name, the first counts.
func allowStyle(h http.Header) {
	const name = "Content-Security-Policy"
	policies := h[name]
	delete(h, name) // the values may be shared with other responses
	for _, policy := range policies {
		h[name] = append(h[name], "style-src 'unsafe-inline'; "+policy)
	}
}

// twoDigits rounds 12,345 to 12,000.
func twoDigits(n int) int {
	step := 1
	for n/step >= 100 {
		step *= 10
	}
	return (n + step/2) / step * step
}

// unitOf returns the largest unit of which d has two, so that no text needs a singular.
func unitOf(d time.Duration) (unit time.Duration, key string) {
	switch {
	case d >= 48*time.Hour:
		return 24 * time.Hour, "days"
	case d >= 2*time.Hour:
		return time.Hour, "hours"
	case d >= 2*time.Minute:
		return time.Minute, "minutes"
	}
	return time.Second, "seconds"
}

// rounded rounds d up to two or more whole units.
func rounded(d time.Duration) time.Duration {
	if d <= 0 {
		return 0
	}
	unit, _ := unitOf(d)
	return max(2*unit, (d + unit - 1).Truncate(unit))
}

func (l *locale) duration(d time.Duration) string {
	unit, key := unitOf(d)
	return strings.ReplaceAll(l.texts[key], number, strconv.Itoa(int(d/unit)))
}

func (s shown) view() view {
	texts := s.lang.texts
	v := view{
		Lang: s.lang.header[0], Kind: string(s.kind), Status: s.status, Title: texts[string(s.kind)+"_title"],
		Message: strings.TrimSpace(texts[string(s.kind)] + " " + s.detail), Note: texts[s.note], Returns: s.returns,
		Back: s.backTo, BackLabel: texts["back"],
	}
	if (Page{Kind: s.kind}).InLine() {
		v.Facts = append(v.Facts, fact{texts["ahead"], strconv.Itoa(s.ahead)})
	}
	if s.wait > 0 {
		v.Facts = append(v.Facts, fact{texts["wait"], s.lang.duration(s.wait)})
	}
	if s.restarts != "" {
		v.Facts = append(v.Facts, fact{texts["restarts"], s.restarts})
	}
	if s.retry > 0 {
		v.Facts = append(v.Facts, fact{texts["retry"], s.lang.duration(s.retry)})
	}
	return v
}

func (s *Set) html(page shown) []byte {
	if body, ok := s.rendered.load(page); ok {
		return body
	}
	var out bytes.Buffer
	if s.template.Execute(&out, page.view()) != nil { // on values that New did not try
		out.Reset()
		_ = builtIn.Execute(&out, page.view())
	}
	if page.backTo == "" { // a link is one visitor's own
		s.rendered.store(page, out.Bytes(), out.Cap())
	}
	return out.Bytes()
}
