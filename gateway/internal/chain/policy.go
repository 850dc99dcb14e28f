package chain

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/gateway/internal/respond"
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
	Filters  map[string]*Filter
	Backends map[string]*Backend
	Rooms    map[string]*Room
	// RoomCookies are the names of all rooms' cookies.
	RoomCookies []string
	// Keys seal deferred writes. They are nil if there is no secret.
	Keys *deferred.Keys

	Pages          *respond.Pages
	ReceiptPath    string
	MinimalHeaders bool
	Logging        Logging

	// onCommit changes what is shared with the policy before, once nothing can fail.
	onCommit  []func()
	committed bool
	inForce   chan struct{} // closed once requests can see it
	// life ends when another policy has taken its place, or the gateway stops.
	life   context.Context
	retire context.CancelFunc

	routes     []*Route
	byName     map[string]*Route
	limits     map[string]*charge.Limit // by ID
	byTemplate map[string][]*Route
	byPath     pattern.Router[*Route]
	catchAlls  pattern.Router[*Route]
	lookalikes pattern.LooseRouter[*Route]
	checked    atomic.Bool // the server's routes have been compared with these
}

// NewPolicy returns an empty policy. Fill it, then call Commit and Use, or else Retire.
func (e *Engine) NewPolicy() *Policy {
	p := &Policy{
		Engine: e, Filters: map[string]*Filter{}, Backends: map[string]*Backend{}, Rooms: map[string]*Room{},
		inForce: make(chan struct{}), byName: map[string]*Route{}, limits: map[string]*charge.Limit{}, byTemplate: map[string][]*Route{},
	}
	p.life, p.retire = context.WithCancel(e.probers.life)
	return p
}

// OnCommit puts off a change to a part that p has taken over, such as a queue's size. After Commit it makes it at once.
func (p *Policy) OnCommit(change func()) {
	if p.committed {
		change()
	} else {
		p.onCommit = append(p.onCommit, change)
	}
}

// Commit makes the changes that were put off.
func (p *Policy) Commit() {
	for _, change := range p.onCommit {
		change()
	}
	p.onCommit, p.committed = nil, true
}

// Retire stops p's health checks, and those of its filters and rooms that other does not use.
func (p *Policy) Retire(other *Policy) {
	p.retire()
	for name, f := range p.Filters {
		if other.Filters[name] != f {
			f.Close()
		}
	}
	for name, r := range p.Rooms {
		if kept := other.Rooms[name]; kept == nil || kept.Room != r.Room {
			r.Close()
		}
	}
}

// Add lets requests find rt.
func (p *Policy) Add(rt *Route) error {
	p.routes, p.byName[rt.Name] = append(p.routes, rt), rt
	for _, l := range rt.Limits.All {
		if p.limits[l.ID] == nil || l.Set == charge.Real {
			p.limits[l.ID] = l
		}
	}
	p.byTemplate[rt.Match.Path] = append(p.byTemplate[rt.Match.Path], rt)
	p.byPath.Add(rt.Match, rt)
	if rt.Match.CatchesAll() {
		p.catchAlls.Add(rt.Match, rt)
	}
	alike, err := rt.lookalike()
	p.lookalikes.Add(rt.Match, alike)
	return err
}

// Route returns the config's route of that name, or nil.
func (p *Policy) Route(name string) *Route { return p.byName[name] }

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
