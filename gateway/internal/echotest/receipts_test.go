package echotest

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestCheckAsksForAReceiptsRouteOnlyIfNothingAnswers(t *testing.T) {
	const config = `{secret: 0123456789abcdef0123456789abcdef, routes: [{match: POST /api/a, defer: {volatile: true}}]}`
	server := redistest.Mini(t)
	for name, c := range map[string]struct {
		everywhere, inGroup []layer
		lacksRoute          bool
	}{
		"with Use":              {everywhere: []layer{protect{}}},
		"behind authentication": {everywhere: []layer{keyAuth{}, protect{}}},
		"on a group":            {inGroup: []layer{protect{}}, lacksRoute: true},
	} {
		for version, newServer := range versions {
			t.Run(name+"/"+version, func(t *testing.T) {
				cfg, err := gateway.ParseConfig([]byte(config))
				equal(t, "config", err, nil)
				cfg.Logger = slog.New(slog.DiscardHandler)
				gw, err := gateway.New(redistest.Client(t, server.Addr()), cfg)
				equal(t, "start", err, nil)
				defer func() { _ = gw.Shutdown(t.Context()) }()
				s := newServer(gw)
				s.use(c.everywhere...)
				s.group("/api", c.inGroup...)("POST", "/a", func(echoContext) error { return nil })
				gw.Replay(s)
				if err := s.check(); (err != nil) != c.lacksRoute || err != nil && !strings.Contains(err.Error(), "gw.Receipts()") {
					t.Errorf("Check: %v", err)
				}
			})
		}
	}
}
