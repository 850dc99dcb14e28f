// Package admin shows a gateway and lets an operator steer it: a live
// dashboard, Prometheus metrics, health checks, and a JSON API for the status,
// the controls and purges.
//
// New returns all of it as one http.Handler. NewCollector returns the metrics
// alone, for an application that has a Prometheus registry of its own.
//
// A request is from the same machine if its peer is a loopback address, it asks for localhost or
// such an address, and it has no forwarding header. A local proxy that rewrites Host and adds no
// such header looks like one. A change from another site's page is refused even with the token, and
// the page cannot be framed. Errors are RFC 9457 problems. /api/live and /api/purge/check are the
// dashboard's own, and may change.
package admin

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/summaries"
)

//go:embed dashboard
var dashboard embed.FS

const maxScrapes = 8

// Config says who may steer the gateway, and with what besides its own controls.
type Config struct {
	// Token is the bearer token of the API. A weak one, such as any of under 16
	// characters, works only on this machine. Default: nothing can be changed,
	// and the status is shown only to this machine.
	Token string
	// Actions are the application's own buttons on the dashboard. Default: none.
	Actions []Action
}

// An Action is a button on the dashboard. Running it needs the token.
type Action struct {
	// Group is the heading that it shares with related buttons. Default: none.
	Group string `json:"group"`
	// Label is the text on the button.
	Label string `json:"label"`
	// Run does the work, and may be called concurrently. Its context ends after
	// 30 seconds, and its error is shown to the operator.
	Run func(context.Context) error `json:"-"`
}

// A Handler serves the dashboard at / and the rest below it. All its links are
// relative, so http.StripPrefix mounts it anywhere.
type Handler struct {
	gateway   *gateway.Gateway
	actions   []Action
	access    access
	collector *Collector
	history   atomic.Pointer[[]*sample] // oldest first; replaced, never changed
	fleet     fleet
	mux       *http.ServeMux
	stop      context.CancelFunc
	running   sync.WaitGroup
}

// New starts to count the requests of gw, to keep the last two minutes for the
// charts, and to share a summary with the other instances through Redis.
func New(gw *gateway.Gateway, cfg Config) (*Handler, error) {
	if gw == nil {
		return nil, errors.New("admin: the gateway is nil")
	}
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	h := &Handler{gateway: gw, actions: slices.Clone(cfg.Actions), access: newAccess(cfg.Token), collector: NewCollector(gw), mux: http.NewServeMux()}
	host, _ := os.Hostname()
	h.fleet.name = cmp.Or(host, "instance")
	h.history.Store(new([]*sample))
	h.addRoutes()

	ctx, stop := context.WithCancel(context.Background())
	h.stop = stop
	first := h.collector.read()
	h.running.Go(func() { h.keepHistory(ctx, first) })
	if link := gw.Internal().Link; link != nil {
		h.fleet.id, h.fleet.board = link.ID(), summaries.New[summary, details](link)
		h.running.Go(func() { h.share(ctx) })
		gw.Internal().Log.Info("listed on the dashboard", "name", nameOf(h.fleet.name, h.fleet.id))
	}
	return h, nil
}

func (h *Handler) addRoutes() {
	registry := prometheus.NewRegistry()
	registry.MustRegister(h.collector)
	h.mux.HandleFunc("GET /{$}", servePage)
	h.mux.Handle("GET /dashboard/{file}", http.FileServerFS(dashboard))
	h.mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	h.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	h.mux.HandleFunc("GET /readyz", h.serveReadiness)

	handle(h, "GET /api/status", h.status)
	handle(h, "GET /api/live", h.live)
	handle(h, "GET /api/controls", h.listControls)
	handle(h, "POST /api/controls", withBody(h.setControl))
	handle(h, "DELETE /api/controls", h.clearControl)
	handle(h, "GET /api/usage", h.usage)
	handle(h, "DELETE /api/usage", h.resetUsage)
	handle(h, "GET /api/bans", h.listBans)
	handle(h, "DELETE /api/bans", h.liftBan)
	handle(h, "GET /api/blocks", h.listBlocks)
	handle(h, "POST /api/blocks", withBody(h.block))
	handle(h, "DELETE /api/blocks", h.unblock)
	handle(h, "POST /api/forget", withBody(h.forget))
	handle(h, "POST /api/purge", withBody(h.purge))
	handle(h, "POST /api/purge/check", withBody(h.checkPurge))
	handle(h, "GET /api/journals", h.listJournals)
	handle(h, "GET /api/journals/set-aside", h.listSetAside)
	handle(h, "POST /api/journals/retry", withBody(h.resolveSetAside(gateway.Journal.Retry)))
	handle(h, "POST /api/journals/drop", withBody(h.resolveSetAside(gateway.Journal.Drop)))
	handle(h, "POST /api/actions/{index}", h.runAction)
}

func (c Config) check() error {
	if strings.ContainsFunc(c.Token, func(r rune) bool { return r < ' ' || r >= unicode.MaxASCII }) || strings.TrimSpace(c.Token) != c.Token {
		return errors.New("the Token must be printable ASCII with no space or line break around it, since it travels in a header")
	}
	for i, a := range c.Actions {
		if a.Label == "" || a.Run == nil {
			return fmt.Errorf("the action Actions[%d] needs both Label and Run", i)
		}
	}
	return nil
}

// Close stops the counting and the sharing. It leaves the gateway running.
func (h *Handler) Close() {
	h.stop()
	h.running.Wait()
	h.collector.Close()
}

// ServeHTTP expects a path from which the mount's prefix has been removed.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setSecurityHeaders(w.Header())
	if h.collector.address.Load() == nil { // until a client's request gives a better one
		h.collector.noteAddress(r)
	}
	// The mux would tidy the path by a redirect, which would lose the prefix.
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = path.Clean("/"+r.URL.Path), ""
	h.mux.ServeHTTP(w, r)
}

func servePage(w http.ResponseWriter, r *http.Request) {
	// Relative links need the browser's own address to end in a slash.
	if asked, _, _ := strings.Cut(r.RequestURI, "?"); strings.HasPrefix(asked, "/") && !strings.HasSuffix(asked, "/") {
		w.Header().Set("Location", "./"+path.Base(asked)+"/")
		w.WriteHeader(http.StatusTemporaryRedirect)
		return
	}
	http.ServeFileFS(w, r, dashboard, "dashboard/index.html")
}

func (h *Handler) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	if !h.gateway.Status().Ready {
		http.Error(w, "warming up or shutting down", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ready\n")
}
