package client

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAPortIsANumber(t *testing.T) {
	for _, text := range []string{"192.0.2.1:junk", "192.0.2.1:", "192.0.2.1:123456", "[2001:db8::1]:junk", "[2001:db8::1"} {
		if key, ok := AddressKey(text); ok {
			t.Errorf("%q was taken for the address %s", text, key)
		}
	}
}

func TestAProxyThatIsMissingFromTheListIsLogged(t *testing.T) {
	for _, c := range []struct{ peer, forwarded, missing string }{
		{"10.0.0.7:1", "203.0.113.9", "10.0.0.7"},
		{"127.0.0.1:1", "203.0.113.9, 10.0.0.8", "10.0.0.8"},
		{"127.0.0.1:1", "10.0.0.8", ""},
		{"127.0.0.1:1", "192.0.2.1, 203.0.113.9", ""},
	} {
		var log strings.Builder
		proxies, err := NewProxies([]string{"127.0.0.1/32"}, "", slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil {
			t.Fatal(err)
		}
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr, r.Header["X-Forwarded-For"] = c.peer, []string{c.forwarded}
		proxies.Address(r)
		proxies.Address(r)
		if got := log.String(); c.missing == "" && got != "" || c.missing != "" && strings.Count(got, c.missing) != 1 {
			t.Errorf("%+v logged %q", c, got)
		}
	}
}
