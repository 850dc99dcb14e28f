package gateway

import (
	"errors"
	"fmt"
	"iter"
	"net/http"
	"path"
	"slices"
	"strings"
)

// Receipts returns the path under which the receipts of deferred writes lie, and
// their handler. A gateway that sees all of a server's requests answers them by
// itself. Where it is mounted on a group or a route, mount the handler too:
//
//	path, receipts := gw.Receipts()
//	e.GET(path+":token", echo.WrapHandler(receipts))
func (g *Gateway) Receipts() (path string, handler http.Handler) {
	return g.receiptPath(), http.HandlerFunc(g.engine.SendReceipt)
}

func (g *Gateway) receiptPath() string { return g.policy.Load().run.ReceiptPath }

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
	if g.engine.Server.Handler() == nil {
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
	return slices.ContainsFunc(g.allAttached(), func(a *attached) bool { return a.cfg.Defer != nil })
}
