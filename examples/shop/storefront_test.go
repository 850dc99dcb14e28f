package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

// browse sends a cookie of some other program on this host, as a developer's browser does.
func (r *running) browse(method, path, form string) answer {
	return r.send(method, path, form, http.Header{
		"Accept": {"text/html"}, "Content-Type": {"application/x-www-form-urlencoded"}, "Cookie": {"session=other"},
	})
}

func TestStorefront(t *testing.T) {
	shop := startDemo(t, options{})
	expect := func(method, path, form string, status int, text string) answer {
		t.Helper()
		got := shop.browse(method, path, form)
		if got.status != status || !strings.Contains(got.header.Get("Location")+got.body, text) {
			t.Fatalf("%s %s: %d %v %s", method, path, got.status, got.header, got.body)
		}
		return got
	}
	expect("GET", "/", "", 200, `href="/store/20"`)
	expect("GET", "/store/999", "", 404, "")
	expect("POST", "/store/3", "text=+", 400, "1 to 100 bytes")
	expect("POST", "/store/3", "text=<b>Warm", 303, "/store/3")
	expect("GET", "/store/3", "", 200, "&lt;b&gt;Warm")
	expect("GET", "/sale", "", 200, "You are in")
	expect("POST", "/sale", "", 303, "/thanks")

	shop.press("Database", "Fail")
	expect("GET", "/store/4", "", 200, "None yet")
	accepted := shop.deferWrite(func() answer { return shop.browse("POST", "/store/4", "text=Later") })
	receipt := accepted.header.Get("Location")
	expect("GET", receipt, "", 202, "We have it")
	shop.press("Database", "Restore")
	redistest.Eventually(t, "the review is applied", func() bool { return shop.browse("GET", receipt, "").header.Get("Snowshed-Write") == "applied" })
	expect("GET", receipt, "", 303, "/store/4")
	expect("GET", "/store/4", "", 200, "Later")
}
