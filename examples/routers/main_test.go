package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
)

func start(t *testing.T, yaml string) *gateway.Gateway {
	t.Helper()
	cfg, err := gateway.ParseConfig([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	return gatewaytest.New(t, cfg)
}

func TestUsersOutlastTheDatabase(t *testing.T) {
	for name, mount := range routers {
		t.Run(name, func(t *testing.T) {
			gw, down := start(t, policy), false
			server, err := mount(gw, func(token, id string) (int, string) {
				if down {
					return http.StatusInternalServerError, "no database"
				}
				return http.StatusOK, id + " for " + token
			})
			if err != nil {
				t.Fatal(err)
			}
			expect := func(token string, status int, text string) {
				t.Helper()
				r, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/notes/7", nil), httptest.NewRecorder()
				r.Header.Set("X-Auth-Token", token)
				server.ServeHTTP(w, r)
				if w.Code != status || !strings.Contains(w.Body.String(), text) {
					t.Errorf("%s got %d %s, want %d %s", token, w.Code, w.Body, status, text)
				}
			}

			for range 2 {
				expect("ann", http.StatusOK, "7 for ann")
				expect("bob", http.StatusOK, "7 for bob")
				gatewaytest.Stale(t, gw)
				down = true
			}
			expect("cy", http.StatusInternalServerError, "no database")
			expect("ann", http.StatusTooManyRequests, "")
		})
	}
}

func TestAMistypedMatchIsFound(t *testing.T) {
	for name, mount := range routers {
		if _, err := mount(start(t, strings.Replace(policy, "/notes/", "/note/", 1)), nil); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
