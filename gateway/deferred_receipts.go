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

func (g *Gateway) defers() bool {
	return slices.ContainsFunc(g.policy.Load().routes, func(rt *route) bool { return rt.Defer != nil }) || g.attachedDefers()
}

// checkReplay reports what deferred writes lack in order to be stored and replayed.
func (g *Gateway) checkReplay() error {
	switch {
	case g.link == nil:
		return errNoRedis
	case g.engine.Server.Handler() == nil:
		return errors.New("deferred writes need a server to be replayed through; call gw.Replay with it")
	}
	return nil
}

// checkReceipts is for Echo, where the middleware of a group does not see a request for a receipt.
func (g *Gateway) checkReceipts(served iter.Seq2[string, string]) error {
	for method, template := range served {
		// The server may stand behind a prefix that its templates do not show.
		above, last := path.Split(template)
		if (method == "" || method == http.MethodGet) && above != "/" && strings.HasSuffix(g.receiptPath(), above) && strings.IndexAny(last, ":*{") == 0 {
			return nil
		}
	}
	return fmt.Errorf(`the server has no route "GET %s:token" for the receipts of deferred writes; mount gw.Receipts() there`, g.receiptPath())
}

func (g *Gateway) attachedDefers() bool {
	return slices.ContainsFunc(g.allAttached(), func(a *attached) bool { return a.cfg.Defer != nil })
}
