package pages

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const browser = "Accept: text/html,application/xhtml+xml,*/*;q=0.8"

func request(method string, headers ...string) *http.Request {
	r := httptest.NewRequest(method, "/", nil)
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Set(name, value)
	}
	return r
}

func send(s *Set, p Page, method string, headers ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.Send(w, request(method, headers...), p)
	return w
}

func mustNew(t *testing.T, cfg Config, busyMessage string) *Set {
	t.Helper()
	s, err := New(cfg, busyMessage)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func mentions(t *testing.T, w *httptest.ResponseRecorder, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(w.Body.String(), text) {
			t.Errorf("%q is not in %s", text, w.Body)
		}
	}
}

func TestEveryPageIsInOneLanguageAndLoadsNothing(t *testing.T) {
	if en, zh := slices.Sorted(maps.Keys(builtInTexts["en"])), slices.Sorted(maps.Keys(builtInTexts["zh"])); !slices.Equal(en, zh) {
		t.Fatalf("the texts differ: %v and %v", en, zh)
	}
	markup, loads := regexp.MustCompile(`(?s)<style>.*</style>|<[^>]*>`), regexp.MustCompile(`<script|src=|url\(|@import|http`)
	for kind := range statuses {
		for _, method := range []string{"GET", "POST"} {
			for lang, foreign := range map[string]string{"en": `\p{Han}`, "zh": `[A-Za-z]`} {
				w := send(Default(), Page{Kind: kind, Detail: "For programmers.", RetryAfter: time.Minute, Wait: time.Hour}, method, browser, "Accept-Language: "+lang)
				mentions(t, w, `<html lang="`+lang+`">`, "<h1>"+builtInTexts[lang][string(kind)+"_title"]+"</h1>")
				if text := markup.ReplaceAllString(w.Body.String(), ""); regexp.MustCompile(foreign).MatchString(text) || loads.Match(w.Body.Bytes()) {
					t.Errorf("%s after %s in %s is %s", kind, method, lang, w.Body)
				}
			}
		}
	}
}

func TestTheLanguageIsChosen(t *testing.T) {
	german := map[string]map[string]string{"DE": builtInTexts["en"]}
	for _, tc := range []struct {
		cfg                Config
		busy, accept, want string
	}{
		{accept: "", want: "en"},
		{accept: "zh-CN,zh;q=0.9,en;q=0.8", want: "zh"},
		{accept: "zh-TW", want: "zh"},
		{accept: "en;q=0.5, ZH", want: "zh"},
		{accept: "zh;q=0, en-GB", want: "en"},
		{accept: "fr", want: "en"},
		{accept: ";;;=", want: "en"},
		{accept: "zh" + strings.Repeat(",fr;q=0.1", 500), want: "zh"},
		{busy: "人太多了", accept: "en-US", want: "zh"},
		{busy: "Back soon", accept: "zh", want: "en"},
		{busy: "ただいま混雑しています", accept: "ja", want: "en"},
		{cfg: Config{Languages: []string{"zh", " EN "}}, busy: "人太多了", accept: "en-US", want: "en"},
		{cfg: Config{Languages: []string{"zh", "en"}}, accept: "fr", want: "zh"},
		{cfg: Config{Texts: german}, accept: "de-CH", want: "de"},
	} {
		w := send(mustNew(t, tc.cfg, tc.busy), Page{Kind: Limited}, "GET", browser, "Accept-Language: "+tc.accept)
		if got := w.Header().Get("Content-Language"); got != tc.want {
			t.Errorf("%v with %q for %.40q: got %s, want %s", tc.cfg.Languages, tc.busy, tc.accept, got, tc.want)
		}
	}
}

func TestPagesReturnSpreadOutAndNeverEarly(t *testing.T) {
	counts := map[int]int{}
	for range 2000 {
		w := send(Default(), Page{Kind: Limited, RetryAfter: 5 * time.Second}, "GET", browser)
		after, _ := strconv.Atoi(strings.TrimSuffix(w.Header().Get("Refresh"), "; url=?"))
		mentions(t, w, "<dd>"+strconv.Itoa(after)+" seconds</dd>")
		counts[after]++
	}
	for after, n := range counts {
		if after <= 5 || after > 15 || n > 400 {
			t.Errorf("%d of 2000 return after %d s", n, after)
		}
	}
	if got := send(Default(), Page{Kind: Waiting, RetryAfter: 7 * time.Second}, "GET", browser).Header().Get("Refresh"); got != "7; url=?" {
		t.Errorf("a waiter returns after %q", got)
	}
	for _, p := range []Page{{Kind: Blocked, RetryAfter: time.Minute}, {Kind: Quota, RetryAfter: 72 * time.Hour}, {Kind: NotFound}} {
		if got := send(Default(), p, "GET", browser).Header().Get("Refresh"); got != "" {
			t.Errorf("%s returns after %s", p.Kind, got)
		}
	}
}

func TestAWriteIsNeverSentAgain(t *testing.T) {
	for kind := range statuses {
		w := send(Default(), Page{Kind: kind, RetryAfter: time.Second}, "POST", browser, "Referer: https://shop.example/form?id=4")
		mentions(t, w, `<a href="/form?id=4">`)
		if w.Header().Get("Refresh") != "" {
			t.Errorf("%s reloads after a POST", kind)
		}
	}
	mentions(t, send(Default(), Page{Kind: Busy}, "POST", browser), "Nothing was saved")
	mentions(t, send(Default(), Page{Kind: Busy, MaybeApplied: true}, "POST", browser), "may or may not")
}

func TestALinkStaysOnTheSite(t *testing.T) {
	for address, want := range map[string]string{
		"": "/", "https://a.example/x?y=1#z": "/x?y=1", "//a.example": "/", "https://a.example//b.example": "/b.example",
		`/\b.example`: "/%5Cb.example", "javascript:alert(1)": "/", "/\t/b.example": "/", "/" + strings.Repeat("x", 2000): "/",
	} {
		if got := LocalPath(address); got != want {
			t.Errorf("%.40q gives %q, want %q", address, got, want)
		}
	}
}

func TestJSONHasTheFactsOfThePage(t *testing.T) {
	restarts := time.Date(2031, 2, 1, 0, 0, 0, 0, time.FixedZone("CET", 3600))
	p := Page{Kind: Waiting, Reason: "waiting-room", RetryAfter: 1500 * time.Millisecond, Ahead: 12_345, Wait: 10 * time.Minute, Restarts: restarts, MaybeApplied: true}
	mentions(t, send(Default(), p, "GET", browser), "<dd>12000</dd>", "<dd>10 minutes</dd>", "<dd>2031-02-01 00:00 CET</dd>")
	for _, accept := range []string{"", "application/json, text/html", "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"} {
		w := send(Default(), p, "GET", "Accept: "+accept)
		mentions(t, w, `{"type":"about:blank","title":"Service Unavailable","status":503,"detail":"Many`,
			`"kind":"waiting","reason":"waiting-room","retry_after":2,"restarts":"2031-02-01T00:00:00+01:00","ahead":12345,"wait":600,"maybe_applied":true}`)
		if !json.Valid(w.Body.Bytes()) || w.Header().Get("Refresh") != "" {
			t.Errorf("for %q: %v %s", accept, w.Header(), w.Body)
		}
	}
}

func TestOwnTextsAndTemplateKeepTextAsText(t *testing.T) {
	s := mustNew(t, Config{Texts: map[string]map[string]string{"en": {" Limited ": `<b>"`}}, Template: `<p>{{.Kind}} {{.Message}}`}, "")
	page := Page{Kind: Limited, RetryAfter: time.Second}
	mentions(t, send(s, page, "GET"), `"detail":"\u003cb\u003e\""`)
	if w := send(s, page, "GET", browser); w.Body.String() != "<p>limited &lt;b&gt;&#34;" || w.Header().Get("Refresh") == "" {
		t.Errorf("got %v %s", w.Header(), w.Body)
	}
	s = mustNew(t, Config{Template: `<p>{{if eq .Status 413}}{{.Missing}}{{end}}`}, "")
	mentions(t, send(s, Page{Kind: Refused, Status: 413}, "GET", browser), "<h1>That did not work")
}

func TestMistakesNameTheirField(t *testing.T) {
	texts := func(lang, key, text string) map[string]map[string]string {
		return map[string]map[string]string{lang: {key: text}}
	}
	for want, cfg := range map[string]Config{
		"template: holds no HTML":                     {Template: "page.html"},
		"template: template: page:1: unclosed":        {Template: "<p>{{.Title"},
		"can't evaluate field Titel":                  {Template: `<p>{{if eq .Kind "stopped"}}{{.Titel}}{{end}}`},
		"can't evaluate field Name":                   {Template: `<p>{{range .Facts}}{{.Name}}{{end}}`},
		"ends in a non-text context":                  {Template: `<a href="{{.Back}}`},
		"gives an empty page":                         {Template: `{{if eq .Kind "busy"}}<p>{{end}}`},
		"languages: fr is not built in":               {Languages: []string{"fr"}},
		`languages: "chinese" is not`:                 {Languages: []string{"chinese"}},
		"texts.de: is not built in":                   {Texts: texts("de", "busy", "Besetzt")},
		"texts.en.bussy: is not the name of a text":   {Texts: texts("en", "bussy", "x")},
		"texts.en.busy: is empty":                     {Texts: texts("en", "busy", " ")},
		"texts.en.days: needs {n}":                    {Texts: texts("en", "days", "days")},
		"texts.zh: would never be shown; add it to l": {Languages: []string{"en"}, Texts: texts("zh", "busy", "忙")},
	} {
		_, err := New(cfg, "")
		if m, ok := errors.AsType[*Mistake](err); !ok || !strings.Contains(m.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestWhatIsKeptIsBounded(t *testing.T) {
	s := mustNew(t, Config{Template: "<p>" + strings.Repeat("x", 1<<20)}, "")
	for i := range 30 {
		send(s, Page{Kind: Waiting, Ahead: i}, "GET", browser)
	}
	for i := range 2 * maxMatched {
		s.languageOf(request("GET", "Accept-Language: en-x-"+strconv.Itoa(i)))
	}
	if len(s.rendered.values) > maxMemoBytes>>20 || len(s.matched.values) > maxMatched {
		t.Errorf("it keeps %d pages and %d languages", len(s.rendered.values), len(s.matched.values))
	}
}

type discard struct{ http.ResponseWriter }

func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}

func BenchmarkSend(b *testing.B) {
	for name, r := range map[string]*http.Request{"json": request("GET"), "page": request("GET", browser, "Accept-Language: zh-CN,zh;q=0.9")} {
		for _, kind := range []Kind{Limited, Waiting} {
			b.Run(name+"/"+string(kind), func(b *testing.B) {
				var w http.ResponseWriter = discard{httptest.NewRecorder()}
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					p := Page{Kind: kind, RetryAfter: time.Second}
					if kind == Waiting {
						p.Ahead, p.Wait = i%100_000, time.Duration(i%100_000)*time.Second/20
					}
					Default().Send(w, r, p)
				}
			})
		}
	}
}

func TestAPageReturnsToTheQueryThatTheBrowserSent(t *testing.T) {
	for target, want := range map[string]string{
		"/a?q=%E9%9B%AA&next=//b?c": "1; url=?q=%E9%9B%AA&next=//b?c", "//b.test/": "1; url=?", "/?" + strings.Repeat("x", 3000): "1",
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
		r.Header.Set("Accept", "text/html")
		r.URL.RawQuery = "rewritten"
		Default().Send(w, r, Page{Kind: Waiting})
		if got := w.Header().Get("Refresh"); got != want {
			t.Errorf("%.40s gave %.40q", target, got)
		}
	}
}

func TestOnlyTheBuiltInPageWidensAPolicy(t *testing.T) {
	policy := []string{"default-src 'self'"}
	for template, want := range map[string]string{"": "style-src 'unsafe-inline'; default-src 'self'", "<p>Busy": "default-src 'self'"} {
		w := httptest.NewRecorder()
		w.Header()["Content-Security-Policy"] = policy
		mustNew(t, Config{Template: template}, "").Send(w, request("GET", browser), Page{Kind: Busy})
		if got := w.Header()["Content-Security-Policy"]; !slices.Equal(got, []string{want}) || policy[0] != "default-src 'self'" {
			t.Errorf("with %q it is %q, and the shared one %q", template, got, policy)
		}
	}
}
