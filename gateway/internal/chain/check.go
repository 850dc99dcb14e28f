package chain

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/pattern"
)

// This file compares the config with the routes that a server has.

// CheckEcho reports every configured route that is not among an Echo server's methods
// and templates, every attached route that is wrong, and what deferred writes lack.
func (e *Engine) CheckEcho(server http.Handler, served iter.Seq2[string, string]) error {
	err := errors.Join(e.Policy.Load().missingFrom(served), e.Problems())
	if e.defers() && e.Link != nil {
		err = errors.Join(err, e.checkReceipts(server, served))
	}
	return err
}

// missingFrom reports every route that is not among a server's methods and templates. An empty method means any.
func (p *Policy) missingFrom(served iter.Seq2[string, string]) error {
	methods := map[string][]string{}
	for method, template := range served {
		methods[template] = append(methods[template], method)
	}
	var problems []error
	for _, rt := range p.routes {
		if !rt.isAmong(methods) {
			problems = append(problems, fmt.Errorf("the server has no route %q; its match must be written as the server's template is", rt.Match))
		}
	}
	return errors.Join(problems...)
}

func (rt *Route) isAmong(methods map[string][]string) bool {
	serves := func(template string) bool {
		return slices.ContainsFunc(methods[template], func(m string) bool { return m == "" || rt.Match.Method == "" || m == rt.Match.Method })
	}
	if !rt.Match.CatchesAll() {
		return serves(rt.Match.Path)
	}
	covered := strings.TrimSuffix(rt.Match.Path, "*")
	for template := range methods {
		above, open := strings.CutSuffix(template, "*")
		if serves(template) && (strings.HasPrefix(template, covered) || open && strings.HasPrefix(covered, above)) {
			return true
		}
	}
	return false
}

// MissingFromMux reports every configured route that mux has no pattern for, other than "/".
func (e *Engine) MissingFromMux(mux *http.ServeMux) []error {
	return e.missing(func(method string, m pattern.Match) bool {
		// In the template itself, ":id" is a value that only a wildcard takes.
		_, found := mux.Handler(&http.Request{Method: method, URL: &url.URL{Path: strings.ReplaceAll(m.Path, `\:`, ":")}})
		return found != "" && (m.Path == "/" || found != "/" && !strings.HasSuffix(found, " /"))
	})
}

// MissingFromRouter is MissingFromMux for another router's patterns.
func (e *Engine) MissingFromRouter(served []string) []error {
	shapes := map[string]bool{}
	for _, text := range served {
		method, template := pattern.FromRouter(text)
		if m, err := pattern.ParseMatch(method + " " + template); err == nil { // or no config could name it
			shapes[m.Shape()] = true
		}
	}
	return e.missing(func(method string, m pattern.Match) bool {
		m.Method = ""
		return shapes[m.Shape()] || shapes[method+m.Shape()]
	})
}

func (e *Engine) missing(serves func(method string, m pattern.Match) bool) (problems []error) {
	for _, rt := range e.Policy.Load().routes {
		m, methods := rt.Match, pattern.Methods
		if m.Method != "" {
			methods = []string{m.Method}
		}
		if !m.CatchesAll() && !slices.ContainsFunc(methods, func(method string) bool { return serves(method, m) }) {
			problems = append(problems, fmt.Errorf("the server has no route for %q", m))
		}
	}
	return problems
}

// Problems are those that do not depend on the server's routes.
func (e *Engine) Problems() (err error) {
	switch {
	case !e.defers():
	case e.Link == nil:
		err = ErrNoRedis
	case e.Server.Handler() == nil:
		err = errors.New("deferred writes need a server to be replayed through; call gw.Replay with it")
	}
	for _, a := range e.allAttached() {
		for _, b := range *a.bound.Load() {
			err = errors.Join(err, b.err)
		}
	}
	return err
}

func (e *Engine) defers() bool { return e.attachedDefers() || e.deferringRoutes() != nil }

// receiptTrialKey holds a flag in the context of checkReceipts's request, which SendReceipt sets.
type receiptTrialKey struct{}

// checkReceipts is for Echo, where the middleware of a group does not see a request for a receipt.
// Echo does not say where its middleware is mounted, so with no route for receipts it is asked for one.
func (e *Engine) checkReceipts(server http.Handler, served iter.Seq2[string, string]) error {
	prefix := e.Policy.Load().ReceiptPath
	for method, template := range served {
		// The server may stand behind a prefix that its templates do not show.
		above, last := path.Split(template)
		if (method == "" || method == http.MethodGet) && above != "/" && strings.HasSuffix(prefix, above) && strings.IndexAny(last, ":*{") == 0 {
			return nil
		}
	}
	var arrived atomic.Bool
	r, _ := http.NewRequestWithContext(context.WithValue(context.Background(), receiptTrialKey{}, &arrived), http.MethodGet, prefix+"check", http.NoBody) // the path is a plain one
	r.Host, r.RemoteAddr, r.RequestURI = "localhost", "127.0.0.1:0", r.URL.Path
	w := message.NewRecorder(nil, 0)
	e.Send(Probe, server, w, r, r.URL.Path)
	switch status := w.Status(); {
	case arrived.Load():
	case status/100 == 2, status == http.StatusNotFound, status == http.StatusMethodNotAllowed:
		return fmt.Errorf(`the server has no route "GET %s:token" for the receipts of deferred writes; mount gw.Receipts() there`, prefix)
	default: // such as authentication, which a client would pass
		e.Log.Warn("middleware answered a request for a receipt; unless the gateway is mounted with e.Use, mount gw.Receipts()", "path", prefix, "status", status)
	}
	return nil
}
