package gateway

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// This file carries the fields that only Go can set into a config that comes
// from a file. Without it a reload would turn a limit or a privacy rule off.

// Route returns the route of that name, to set the fields on it that only Go can.
// A route with no name of its own goes by its match, as in "GET /products/:id".
func (c *Config) Route(name string) (*Route, error) {
	effective, _ := c.Effective() // a mistake is for New to report
	for i, route := range effective.Routes {
		if route.Name == name {
			return &c.Routes[i], nil
		}
	}
	return nil, fmt.Errorf("gateway: no route is named %q", name)
}

// keepGoFields gives c the functions of old that it lacks. Both are effective, and c shares no memory.
func (c *Config) keepGoFields(old Config) error {
	if c.Render == nil {
		c.Render = old.Render
	}
	if c.VerifyJWT == nil {
		c.VerifyJWT = old.VerifyJWT
	}
	if c.Identify == nil && (c.Identity == nil || c.Identity.sources(*c) == 0) {
		c.Identify = old.Identify
	}
	var problems []error
	for name, f := range c.Filters {
		if was := old.Filters[name]; f.IDs == nil && (f.URL == "" || f.URL == was.URL) {
			f.IDs = was.IDs
			c.Filters[name] = f
		}
	}
	addsBackend := slices.ContainsFunc(slices.Collect(maps.Keys(c.Backends)), func(name string) bool {
		_, had := old.Backends[name]
		return !had && c.Backends[name].Failed == nil
	})
	for _, name := range sortedNames(old.Backends) {
		failed := old.Backends[name].Failed
		if b, kept := c.Backends[name]; kept && b.Failed == nil {
			b.Failed = failed
			c.Backends[name] = b
		} else if !kept && failed != nil && addsBackend {
			problems = append(problems, mayBeRenamed(fmt.Sprintf("the backend %q", name)))
		}
	}

	same := []func(a, b *Route) bool{
		func(a, b *Route) bool { return a.Name == b.Name },
		func(a, b *Route) bool { return a.Match == b.Match },
	}
	pairs, gone, added := pair(old.Routes, c.Routes, same)
	for was, route := range pairs {
		problems = append(problems, route.keepGoFields(was))
	}
	for _, was := range gone {
		if was.hasGoFields() && slices.ContainsFunc(added, func(r *Route) bool { return !r.hasGoFields() }) {
			problems = append(problems, mayBeRenamed(fmt.Sprintf("the route %q", was.Name)))
		}
	}
	return errors.Join(problems...)
}

func (r *Route) keepGoFields(old *Route) error {
	if r.FallbackFunc == nil {
		r.FallbackFunc = old.FallbackFunc
	}
	if r.Cache != nil && r.Cache.Storable == nil && old.Cache != nil {
		r.Cache.Storable = old.Cache.Storable
	}
	// Limits with no name are told apart by their keys, then by the order of those that are alike.
	same := []func(a, b *Limit) bool{
		func(a, b *Limit) bool { return a.Name != "" && a.Name == b.Name },
		func(a, b *Limit) bool {
			return a.Key == b.Key && a.Rate == b.Rate && a.Quota == b.Quota && a.Concurrency == b.Concurrency
		},
		func(a, b *Limit) bool { return a.Name == b.Name && a.Key == b.Key },
	}
	pairs, gone, added := pair(old.Limits, r.Limits, same)
	for was, limit := range pairs {
		if limit.KeyFunc == nil {
			limit.KeyFunc = was.KeyFunc
		}
	}
	if slices.ContainsFunc(gone, func(l *Limit) bool { return l.KeyFunc != nil }) && slices.ContainsFunc(added, func(l *Limit) bool { return l.KeyFunc == nil }) {
		return mayBeRenamed(fmt.Sprintf("a limit of the route %q", r.Name))
	}
	return nil
}

func (r *Route) hasGoFields() bool {
	return r.FallbackFunc != nil || r.Cache != nil && r.Cache.Storable != nil ||
		slices.ContainsFunc(r.Limits, func(l Limit) bool { return l.KeyFunc != nil })
}

func mayBeRenamed(what string) error {
	return fmt.Errorf("%s has a function set in Go, and is gone while another is new; "+
		"if it was renamed, restart or set the function again, and otherwise remove it and add the other in two reloads", what)
}

// pair matches each old item with a new one, by the first of the tests that finds one.
func pair[T any](old, next []T, tests []func(a, b *T) bool) (pairs map[*T]*T, gone, added []*T) {
	pairs = map[*T]*T{}
	for i := range old {
		gone = append(gone, &old[i])
	}
	for i := range next {
		added = append(added, &next[i])
	}
	for _, same := range tests {
		gone = slices.DeleteFunc(gone, func(was *T) bool {
			i := slices.IndexFunc(added, func(item *T) bool { return same(was, item) })
			if i >= 0 {
				pairs[was] = added[i]
				added = slices.Delete(added, i, i+1)
			}
			return i >= 0
		})
	}
	return pairs, gone, added
}
