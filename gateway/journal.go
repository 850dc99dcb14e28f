package gateway

import (
	"context"
	"fmt"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/writebehind"
)

// Replay starts to send deferred writes through server, which is the whole of
// the application: the gateway, its handlers, and all middleware in front of
// them. Backends' health paths are asked through it too. Call it once server has all of its routes.
func (g *Gateway) Replay(server http.Handler) {
	if server != nil {
		g.engine.Server.SetHandler(server)
	}
}

// ReplayedIdentity returns the identity that a deferred write had when it was
// accepted. Authentication should trust it in place of a token, which may have
// expired since. ok is false for any other request, and for a write that had no identity.
func ReplayedIdentity(ctx context.Context) (who Identity, ok bool) {
	who = Identity(chain.ReplayedIdentity(ctx))
	return who, who.ID != ""
}

// Receipts returns the path under which the receipts of deferred writes lie, and
// their handler. A gateway that sees all of a server's requests answers them by
// itself. Where it is mounted on a group or a route, mount the handler too:
//
//	path, receipts := gw.Receipts()
//	e.GET(path+":token", echo.WrapHandler(receipts))
func (g *Gateway) Receipts() (path string, handler http.Handler) {
	return g.policy.Load().ReceiptPath, http.HandlerFunc(g.engine.SendReceipt)
}

// A Journal holds writes that have been accepted and not yet applied: those of
// a route that defers, or of a writebehind.Writer, which describes the methods.
type Journal interface {
	Backlog() writebehind.Backlog
	SetAside(ctx context.Context, after string, limit int) ([]writebehind.SetAside, error)
	Retry(ctx context.Context, ids ...string) (int, error)
	Drop(ctx context.Context, ids ...string) (int, error)
}

// AddJournal shows a writebehind.Writer in the status, the metrics and the
// admin API. It stays the application's to shut down, before the gateway.
func (g *Gateway) AddJournal(j Journal) error {
	name := j.Backlog().Name
	if _, taken := g.addedJournals.Load(name); taken || g.engine.HasRoute(name) {
		return fmt.Errorf("gateway: a journal or a route is named %q already", name)
	}
	g.addedJournals.Store(name, j)
	return nil
}

// Journal returns the journal of a name in Status.Journals, or nil.
func (g *Gateway) Journal(name string) Journal { return g.journals()[name] }

func (g *Gateway) journals() map[string]Journal {
	byName := map[string]Journal{}
	for name, j := range g.addedJournals.Range {
		byName[name.(string)] = j.(Journal)
	}
	for _, name := range g.engine.Journals() {
		byName[name] = chain.RouteJournal{Engine: g.engine, Name: name}
	}
	return byName
}
