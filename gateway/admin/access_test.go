package admin

import (
	"context"
	"net/http"
	"testing"
)

var changes = map[string]string{
	"POST /api/controls": `{"kind":"route-off","target":"product"}`,
	"DELETE /api/controls?kind=route-off&target=product": "",
	"POST /api/purge":     `{"tags":["a"]}`,
	"POST /api/actions/0": "",
}

var reads = []string{"GET /api/status", "GET /api/live", "GET /api/controls"}

func TestRefusedChangesChangeNothing(t *testing.T) {
	for name, c := range map[string]struct {
		token string
		edit  func(*http.Request)
		want  int
	}{
		"no token sent":        {testToken, header("Authorization", ""), 401},
		"a prefix of it":       {testToken, header("Authorization", "Bearer let-me"), 401},
		"another scheme":       {testToken, header("Authorization", "Basic "+testToken), 401},
		"another site":         {testToken, header("Sec-Fetch-Site", "cross-site"), 403},
		"a sibling site":       {testToken, header("Sec-Fetch-Site", "same-site"), 403},
		"an old browser":       {testToken, header("Origin", "https://other.example"), 403},
		"none configured":      {"", header("Accept", "*/*"), 403},
		"none, and empty sent": {"", header("Authorization", "Bearer "), 403},
	} {
		t.Run(name, func(t *testing.T) {
			run := func(context.Context) error { t.Error("the action ran"); return nil }
			r := newRig(t, nil, parse(t, shopYAML), Config{Token: c.token, Actions: []Action{{Label: "Go", Run: run}}})
			for line, body := range changes {
				r.expect(r.ask(line, body, c.edit), c.want, "detail")
			}
			r.expect(r.visit("/products/1"), 200)
		})
	}
}

func TestTheTokenGuardsTheStatusButNotHealthOrMetrics(t *testing.T) {
	r := newShop(t)
	for _, line := range reads {
		r.expect(r.ask(line, "", header("Authorization", "")), 401)
		r.expect(r.ask(line, "", header("Authorization", "bearer "+testToken)), 200)
	}
	for _, line := range []string{"GET /", "GET /dashboard/main.js", "GET /metrics", "GET /healthz", "GET /readyz"} {
		r.expect(r.ask(line, "", header("Authorization", "")), 200)
	}
}

func TestWithoutATokenTheStatusStaysOnThisMachine(t *testing.T) {
	r := newRig(t, nil, parse(t, shopYAML), Config{})
	for _, line := range reads {
		for host, want := range map[string]int{
			"localhost:9090": 200, "LOCALHOST": 200, "[::1]:9090": 200, "127.0.0.1": 200,
			"rebound.example:9090": 403, "localhost.example": 403, "127.0.0.1.example": 403, "": 403,
		} {
			r.expect(r.ask(line, "", func(req *http.Request) { req.Host = host }), want)
		}
		r.expect(r.ask(line, "", func(req *http.Request) { req.RemoteAddr = "192.0.2.7:1234" }), 403)
		r.expect(r.ask(line, "", header("X-Forwarded-For", "192.0.2.7")), 403)
	}
}
