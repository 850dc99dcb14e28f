package gateway

import (
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/internal/pattern"
)

// Check reports the configured routes that mux has no pattern for, other than "/", and those
// given to Route that are wrong. It leaves out routes that end in "*". Call it once mux has all of its routes.
func (g *Gateway) Check(mux *http.ServeMux) error {
	return errors.Join(append(g.Internal().MissingFromMux(mux), g.problems())...)
}

// MissingFromMux is the part of Check that holds with no Redis, as in a test.
func (a internals) MissingFromMux(mux *http.ServeMux) []error {
	return a.gateway.missing(func(method string, m pattern.Match) bool {
		// In the template itself, ":id" is a value that only a wildcard takes.
		_, found := mux.Handler(&http.Request{Method: method, URL: &url.URL{Path: strings.ReplaceAll(m.Path, `\:`, ":")}})
		return found != "" && (m.Path == "/" || found != "/" && !strings.HasSuffix(found, " /"))
	})
}

// CheckRoutes is Check for another router, such as chi or Gin. Each of served
// is one of its routes, such as "GET /products/{id}" or "GET /products/:id".
func (g *Gateway) CheckRoutes(served ...string) error {
	shapes := map[string]bool{}
	for _, text := range served {
		method, template := pattern.FromRouter(text)
		if m, err := pattern.ParseMatch(method + " " + template); err == nil { // or no config could name it
			shapes[m.Shape()] = true
		}
	}
	missing := g.missing(func(method string, m pattern.Match) bool {
		m.Method = ""
		return shapes[m.Shape()] || shapes[method+m.Shape()]
	})
	return errors.Join(append(missing, g.problems())...)
}

func (g *Gateway) missing(serves func(method string, m pattern.Match) bool) (problems []error) {
	for _, rt := range g.policy.Load().routes {
		m, methods := rt.run.Match, resolve.Methods
		if m.Method != "" {
			methods = []string{m.Method}
		}
		if !m.CatchesAll() && !slices.ContainsFunc(methods, func(method string) bool { return serves(method, m) }) {
			problems = append(problems, fmt.Errorf("the server has no route for %q", m))
		}
	}
	return problems
}

// Check reports every configured route that is not among an Echo server's methods
// and templates, every attached route that is wrong, and what deferred writes lack.
func (a internals) Check(served iter.Seq2[string, string]) error {
	g := a.gateway
	err := errors.Join(g.policy.Load().run.MissingFrom(served), g.problems())
	if g.defers() && g.link != nil {
		err = errors.Join(err, g.checkReceipts(served))
	}
	return err
}

// problems are those that do not depend on the server's routes.
func (g *Gateway) problems() (err error) {
	if g.defers() {
		err = g.checkReplay()
	}
	for _, attached := range g.allAttached() {
		err = errors.Join(err, attached.problem())
	}
	return err
}
