package gateway

import (
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
)

// Adapter is one request as a framework with its own router holds it.
// Applications use packages echov4 and echov5, which implement it.
type Adapter interface {
	// Template is the path template that the router matched, in Echo's syntax.
	Template() string
	// Param is a path parameter, decoded exactly once.
	Param(name string) string
	// Next runs the handler and renders to w any error that it returns. cutOff
	// says that the error came after the response had begun.
	Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error)
	// Routes yields the method and template of each of the server's routes. An
	// empty method means any.
	Routes() iter.Seq2[string, string]
}

// Serve runs the chain under the config's route for a's template, or else
// under one that ends in "*" and covers the path. If there is none, it does
// nothing and returns false.
func (g *Gateway) Serve(w http.ResponseWriter, r *http.Request, a Adapter) bool {
	if g.servedReceipt(w, r) {
		return true
	}
	q := g.requestFor(w, r, a)
	if q == nil || q.outer.ran(q.route) {
		return false
	}
	q.run()
	q.release()
	return true
}

func (g *Gateway) requestFor(w http.ResponseWriter, r *http.Request, a Adapter) *request {
	p := g.policy.Load()
	if !p.checked.Load() && !p.checked.Swap(true) {
		if err := p.missingFrom(a.Routes()); err != nil {
			g.log.Warn("some policies protect nothing", "error", err)
		}
	}
	if rt := p.forTemplate(r.Method, a.Template()); rt != nil {
		q := g.newRequest(rt, w, r, a)
		q.client.Router = a
		return q
	}
	path := r.URL.EscapedPath()
	rt, ok := p.catchAlls.Find(r.Method, path)
	if !ok {
		return nil
	}
	q := g.newRequest(rt, w, r, a)
	q.client.Path = path
	return q
}

// Check reports every configured route that is not among a server's methods
// and templates, every attached route that is wrong, and what deferred writes lack.
func (g *Gateway) Check(served iter.Seq2[string, string]) error {
	problems := []error{g.policy.Load().missingFrom(served), g.checkDeferral(served)}
	for _, a := range g.allAttached() {
		problems = append(problems, a.problem())
	}
	return errors.Join(problems...)
}

func (p *policy) missingFrom(served iter.Seq2[string, string]) error {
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

func (rt *route) isAmong(methods map[string][]string) bool {
	serves := func(template string) bool {
		return slices.ContainsFunc(methods[template], func(m string) bool { return m == "" || rt.match.Method == "" || m == rt.match.Method })
	}
	if !rt.catchesAll() {
		return serves(rt.match.Path)
	}
	covered := strings.TrimSuffix(rt.match.Path, "*")
	for template := range methods {
		above, open := strings.CutSuffix(template, "*")
		if serves(template) && (strings.HasPrefix(template, covered) || open && strings.HasPrefix(covered, above)) {
			return true
		}
	}
	return false
}
