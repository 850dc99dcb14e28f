package pattern

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func mustMatch(t testing.TB, text string) Match {
	t.Helper()
	m, err := ParseMatch(text)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestParseMatch(t *testing.T) {
	for text, want := range map[string]string{
		" get \t /a/:id ":   "GET /a/:id [id]",
		"/files/*":          "/files/* [*]",
		"ANY *":             "/* [*]",
		"POST /v:n/x/:a.b":  "POST /v:n/x/:a.b [n a.b]",
		`POST /jobs\:purge`: `POST /jobs\:purge []`,
	} {
		m := mustMatch(t, text)
		if got := fmt.Sprint(m, m.Params); got != want {
			t.Errorf("%q parsed as %s, want %s", text, got, want)
		}
	}
	for _, text := range []string{"", "GET", "a/b", "GET,PUT /a", "GET /a b", "/a/{id}", "/a?b", "/*/a", "/a/*b", "/:", "/:a*", "/:a/:a", "/a\x00"} {
		if m, err := ParseMatch(text); err == nil {
			t.Errorf("%q parsed as %v", text, m)
		}
	}
}

func TestShapeIgnoresOnlySpelling(t *testing.T) {
	shape := func(text string) string { return mustMatch(t, text).Shape() }
	if shape("get /%61/:id") != shape("GET /a/:name") {
		t.Error("two spellings of one match differ")
	}
	seen := map[string]bool{}
	for _, text := range []string{"/a/:x", "GET /a/:x", "/a/*", "/a/", "/a", `/a/\:`, "/a/%2A", "/a%2F"} {
		if seen[shape(text)] {
			t.Errorf("%s has another's shape", text)
		}
		seen[shape(text)] = true
	}
}

func routerOf(t testing.TB, texts ...string) *Router[string] {
	var r Router[string]
	for _, text := range texts {
		r.Add(mustMatch(t, text), text)
	}
	return &r
}

func TestFindPicksTheMostSpecificMatch(t *testing.T) {
	r := routerOf(t, "GET /", "/p/:id", "GET /p/:id", "GET /p/new", "POST /p/bulk", "GET /p/:id/reviews",
		"GET /p/new/x", "/files/*", "HEAD /h", "GET /h", "/static*", "/v:n/ping", "/café", `/jobs\:purge`)
	for request, want := range map[string]string{
		"GET /": "GET /", "GET ": "GET /", "OPTIONS *": "",
		"GET /p/1": "GET /p/:id", "HEAD /p/1": "GET /p/:id", "PUT /p/1": "/p/:id", "HEAD /h": "HEAD /h", "PUT /h": "",
		"GET /p/new": "GET /p/new", "GET /p/%6Eew": "GET /p/new", "GET /p/%256Eew": "GET /p/:id",
		"GET /p/bulk": "GET /p/:id", "GET /p/new/reviews": "GET /p/:id/reviews", "GET /p/a%2Fb": "GET /p/:id",
		"GET /p/": "", "GET /p/1/": "", "GET //p/1": "", "GET /x/../p/1": "", "GET /p%2F1": "", "GET /p/%": "GET /p/:id",
		"GET /files": "", "GET /files/": "/files/*", "GET /files/a/b": "/files/*",
		"GET /static": "/static*", "GET /static-2/a": "/static*", "GET /v2/ping": "/v:n/ping", "GET /v/ping": "",
		"GET /caf%C3%A9": "/café", "GET /jobs:purge": `/jobs\:purge`,
	} {
		method, path, _ := strings.Cut(request, " ")
		if got, ok := r.Find(method, path); got != want || ok != (want != "") {
			t.Errorf("%s found %q, want %q", request, got, want)
		}
	}
	if n := testing.AllocsPerRun(10, func() { r.Find("GET", "/p/%6Eew/reviews") }); n != 0 {
		t.Errorf("Find allocates %v times", n)
	}
}

func TestParamIsDecodedOnce(t *testing.T) {
	m := mustMatch(t, "/v:n/:id/f*")
	for name, want := range map[string]string{"n": "2", "id": "a/%41+", "*": "x/y z", "other": "", "": ""} {
		if got := m.Param("/%762/a%2F%2541+/fx/y%20z", name); got != want {
			t.Errorf("%q is %q, want %q", name, got, want)
		}
	}
}

func TestTag(t *testing.T) {
	tag, err := ParseTag(" shop:{ shop }:{*}! ")
	if err != nil {
		t.Fatal(err)
	}
	if got := tag.Expand(func(name string) string { return "{" + name }); got != "shop:{shop:{*!" {
		t.Errorf("expanded to %q", got)
	}
	if got := tag.Params(); !slices.Equal(got, []string{"shop", "*"}) {
		t.Errorf("parameters are %q", got)
	}
	for _, text := range []string{" ", "{", "}", "a{}", "{a{b}}", "a}{b}", "a\nb"} {
		if _, err := ParseTag(text); err == nil {
			t.Errorf("%q parsed", text)
		}
	}
}

// FuzzParseMatch builds a path from a match and a value, and expects to get both back.
func FuzzParseMatch(f *testing.F) {
	for _, seed := range []string{"GET /p/:id", "*", "/a*", `/a\:b:c/%2F/*`, "put /%zz/:x", "//", "/{a}"} {
		f.Add(seed, "a/%41 é")
	}
	f.Fuzz(func(t *testing.T, text, value string) {
		m, err := ParseMatch(text)
		if err != nil || value == "" {
			return
		}
		if again := mustMatch(t, m.String()); again.Shape() != m.Shape() {
			t.Fatalf("%q changed to %q", m, again)
		}
		var path string
		for _, s := range m.segments {
			path += "/" + url.PathEscape(s.literal)
			if s.param != "" {
				path += url.PathEscape(value)
			}
		}
		if _, ok := routerOf(t, text).Find(m.Method, path); !ok {
			t.Fatalf("%q does not match %q", m, path)
		}
		for _, name := range m.Params {
			if got := m.Param(path, name); got != value {
				t.Fatalf("%s in %q is %q, want %q", name, path, got, value)
			}
		}
		if got := string(appendDecoded(nil, value)); got != decode(value) {
			t.Fatalf("%q decodes to both %q and %q", value, got, decode(value))
		}
	})
}

func FuzzParseTag(f *testing.F) {
	for _, seed := range []string{"product:{id}", "all", "{a}{ b }", "{*}", "{{a}}", "}{"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		tag, err := ParseTag(text)
		if err != nil {
			return
		}
		got := tag.Expand(func(name string) string { return "{" + name + "}" })
		squeeze := func(s string) string { return strings.Join(strings.Fields(s), "") }
		if squeeze(got) != squeeze(text) {
			t.Fatalf("%q came back as %q", text, got)
		}
	})
}

func BenchmarkFind(b *testing.B) {
	for _, routes := range []int{10, 1000} {
		b.Run(fmt.Sprint(routes, " routes"), func(b *testing.B) {
			var r Router[int]
			for i := range routes {
				r.Add(mustMatch(b, fmt.Sprintf("GET /api/things%d/:id", i)), i)
			}
			for b.Loop() {
				r.Find("GET", "/api/things7/42")
			}
		})
	}
}
