package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/respond"
)

// Receipts returns the path under which the receipts of deferred writes lie, and
// their handler. A gateway that sees all of a server's requests answers them by
// itself. Where it is mounted on a group or a route, mount the handler too:
//
//	path, receipts := gw.Receipts()
//	e.GET(path+":token", echo.WrapHandler(receipts))
func (g *Gateway) Receipts() (path string, handler http.Handler) {
	return g.receiptPath(), http.HandlerFunc(g.sendReceipt)
}

func (g *Gateway) receiptPath() string {
	return cmp.Or(g.policy.Load().cfg.ReceiptPath, defaultReceiptPath)
}

// servedReceipt answers r and reports true if it asks for a receipt.
func (g *Gateway) servedReceipt(w http.ResponseWriter, r *http.Request) bool {
	if g.writes.stage.Load() == nil || r.Method != http.MethodGet && r.Method != http.MethodHead || !strings.HasPrefix(r.URL.Path, g.receiptPath()) {
		return false
	}
	g.sendReceipt(w, r)
	return true
}

func (g *Gateway) sendReceipt(w http.ResponseWriter, r *http.Request) {
	p, stage := g.policy.Load(), g.writes.stage.Load()
	refusal := respond.Refusal{Status: http.StatusNotFound, Message: notFoundMessage}
	if stage != nil {
		problem := stage.Receipt(w, g.receiptPath(), path.Base(r.URL.Path))
		refusal.Status, refusal.Message = problem.Status, problem.Message
	}
	if refusal.Status == http.StatusServiceUnavailable {
		refusal.RetryAfter = time.Second
	}
	if refusal.Status != 0 {
		p.pages.Send(w, r, refusal)
	}
}

// checkDeferral reports what a server still lacks for deferred writes.
func (g *Gateway) checkDeferral(served iter.Seq2[string, string]) error {
	p := g.policy.Load()
	switch {
	case !slices.ContainsFunc(p.routes, func(rt *route) bool { return rt.Defer != nil }) && !g.attachedDefers():
		return nil
	case g.link == nil:
		return errNoRedis
	}
	var problems []error
	if g.writes.server.Load() == nil {
		problems = append(problems, errors.New("deferred writes need a server to be replayed through; call gw.Replay with it"))
	}
	for method, template := range served {
		// The server may stand behind a prefix that its templates do not show.
		above, last := path.Split(template)
		if (method == "" || method == http.MethodGet) && above != "/" && strings.HasSuffix(g.receiptPath(), above) && strings.IndexAny(last, ":*{") == 0 {
			return errors.Join(problems...)
		}
	}
	return errors.Join(append(problems, fmt.Errorf(`the server has no route "GET %s:token" for the receipts of deferred writes; mount gw.Receipts() there`, g.receiptPath()))...)
}

func (g *Gateway) attachedDefers() bool {
	return slices.ContainsFunc(g.allAttached(), func(a *Attached) bool { return a.cfg.Defer != nil })
}
