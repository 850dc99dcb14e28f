package chain

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/bloom"
	"github.com/snowshed/snowshed/internal/pattern"
)

// Policy is one config made ready to run. It does not change once an Engine has it: a reload makes another.
type Policy struct {
	Engine      *Engine
	Mode        Mode
	Proxies     *client.Proxies
	Clients     charge.Clients
	Credentials message.Credentials
	Reader      *message.CredentialReader
	// Identity is nil if only the application says who a caller is.
	Identity identify.Source
	Lookups  Lookups
	Filters  map[string]*bloom.Filter
	Backends map[string]*Backend
	// RoomCookies are the names of all rooms' cookies.
	RoomCookies []string

	Pages          *respond.Pages
	ReceiptPath    string
	MinimalHeaders bool
	Logging        Logging

	routes     []*Route
	byTemplate map[string][]*Route
	byPath     pattern.Router[*Route]
	catchAlls  pattern.Router[*Route]
	lookalikes pattern.LooseRouter[*Route]
	checked    atomic.Bool // the server's routes have been compared with these
}

// Add lets requests find rt.
func (p *Policy) Add(rt *Route) error {
	if p.byTemplate == nil {
		p.byTemplate = map[string][]*Route{}
	}
	p.routes = append(p.routes, rt)
	p.byTemplate[rt.Match.Path] = append(p.byTemplate[rt.Match.Path], rt)
	p.byPath.Add(rt.Match, rt)
	if rt.Match.CatchesAll() {
		p.catchAlls.Add(rt.Match, rt)
	}
	alike, err := rt.lookalike()
	p.lookalikes.Add(rt.Match, alike)
	return err
}

// ForPath returns the route whose match takes an escaped path as it is written, or nil.
func (p *Policy) ForPath(method, path string) *Route {
	rt, _ := p.byPath.Find(method, path)
	return rt
}

// forTemplate returns the route written for a template that a framework matched, or nil.
func (p *Policy) forTemplate(method, template string) *Route {
	routes := p.byTemplate[template]
	for _, wanted := range pattern.MethodsFor(method) {
		if i := slices.IndexFunc(routes, func(rt *Route) bool { return rt.Match.Method == wanted }); i >= 0 {
			return routes[i]
		}
	}
	return nil
}

// MissingFrom reports every route that is not among a server's methods and templates. An empty method means any.
func (p *Policy) MissingFrom(served iter.Seq2[string, string]) error {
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
