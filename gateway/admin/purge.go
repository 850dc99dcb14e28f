package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/internal/yamlconfig"
)

type purged struct {
	applied
	// Copies counts those that this instance held in memory. What the others and Redis held is unknown.
	Copies int `json:"copies"`
	// Unmatched explains the names that no cached copy is likely to have.
	Unmatched []string `json:"unmatched,omitempty"`
}

// purge sends even what seems to match nothing, since another instance may have another config.
func (h *Handler) purge(r *http.Request, what gateway.Purge) (purged, error) {
	reach, err := h.reachOf(&what)
	if err != nil {
		return purged{}, err
	}
	result, err := appliedTo(h.gateway.Purge(r.Context(), what))
	why := sentences(reach.unmatched...)
	if err != nil && why != "" && len(what.URLs) == 0 && !errors.Is(err, gateway.ErrShutdown) { // a route does not exist
		err = errors.New(why + " Nothing was purged.")
	}
	if len(reach.absent) > 0 {
		why = sentences(why, "This instance held no copy of "+list(reach.absent)+".")
	}
	if reach.copies > 0 {
		result.Message = strings.Replace(fmt.Sprintf("This instance held %d copies. ", reach.copies), " 1 copies", " 1 copy", 1) + result.Message
	}
	return purged{result.but(why), reach.copies, reach.unmatched}, err
}

type purgeRisk struct {
	// Warning is empty if the backends can make the purged copies again.
	Warning string `json:"warning"`
}

// checkPurge changes nothing.
func (h *Handler) checkPurge(r *http.Request, what gateway.Purge) (purgeRisk, error) {
	reach, err := h.reachOf(&what)
	s := h.snapshot()
	members, _ := h.members(r.Context(), s)
	var causes, routes []string
	for _, route := range s.Routes {
		if cause := cannotRefill(route, members); cause != "" && reach.routes[route.Name] {
			causes, routes = append(causes, cause), append(routes, route.Name)
		}
	}
	if len(routes) == 0 {
		return purgeRisk{}, err
	}
	return purgeRisk{fmt.Sprintf("%s. Cached copies are what answers for %s now. Those that you purge are gone, even as stale ones, "+
		"and their requests get the fallback or “busy” until it is over.", causes[0], list(routes))}, nil
}

// cannotRefill says why a route's handler may be unable to make its copies again, if there is a reason.
func cannotRefill(route gateway.RouteStatus, members []member) string {
	if route.Off {
		return "An operator has switched " + route.Name + " off"
	}
	for _, m := range slices.DeleteFunc(slices.Clone(members), func(m member) bool { return !reporting(m) }) {
		for _, name := range slices.Sorted(maps.Keys(m.Summary.Backends)) {
			c := m.Summary.Backends[name].Condition
			// A route with no backend may call any, through a guard.
			if slices.Contains([]condition{overloaded, slow, failing, held}, c) && cmp.Or(route.Backend, name) == name || c == untried && route.Backend == name {
				return fmt.Sprintf(conditionTexts[c], name)
			}
		}
	}
	return ""
}

// purgeReach is what a purge would remove on this instance.
type purgeReach struct {
	copies int
	routes map[string]bool // the cached routes that may lose copies
	// unmatched has a message for each name that reaches no route, and absent quotes the others that reach no copy.
	unmatched, absent []string
}

// A purgeKind is tags, URLs or routes.
type purgeKind struct {
	noun string
	// templates are those by which a route's copies get such names.
	templates func(gateway.RouteStatus) []string
	fits      func(template, name string) bool
	change    func(names ...string) httpcache.Change
}

var (
	byTag = purgeKind{
		"tag", func(r gateway.RouteStatus) []string { return r.Tags }, fitsTag,
		func(names ...string) httpcache.Change { return httpcache.Change{Tags: names} },
	}
	byPath = purgeKind{
		"path", func(r gateway.RouteStatus) []string { return ifCached(r, r.Match[strings.Index(r.Match, "/"):]) }, fitsPath,
		func(names ...string) httpcache.Change { return httpcache.Change{Paths: names} },
	}
	byRoute = purgeKind{
		"name", func(r gateway.RouteStatus) []string { return ifCached(r, r.Name) }, func(a, b string) bool { return a == b },
		func(names ...string) httpcache.Change { return httpcache.Change{Routes: names} },
	}
)

func ifCached(r gateway.RouteStatus, template string) []string {
	if !r.Cached {
		return nil
	}
	return []string{template}
}

// fitsTag reports whether a template such as "product:{id}" can give the tag.
func fitsTag(template, tag string) bool {
	const gap = "\x00"                      // which no template holds
	parsed, _ := pattern.ParseTag(template) // it is from a valid config
	expression := strings.ReplaceAll(regexp.QuoteMeta(parsed.Expand(func(string) string { return gap })), gap, ".*")
	matched, _ := regexp.MatchString("(?s)^"+expression+"$", tag)
	return matched
}

// fitsPath does not ask for the best match, since mounts can be nested.
func fitsPath(template, path string) bool {
	match, _ := pattern.ParseMatch(template)
	var router pattern.Router[struct{}]
	router.Add(match, struct{}{})
	_, found := router.Find(http.MethodGet, path)
	return found
}

// maxExamined bounds the names of one kind that are looked at closely, since each may cost a pass over the cache.
const maxExamined = 8

// wildcards finds a "*" or a template's parameter, in a tag or an escaped path.
var wildcards = regexp.MustCompile(`\*|\{[^}]*\}|%7B.*%7D|/:[^/]*`)

// reachOf also trims the names in what.
func (h *Handler) reachOf(what *gateway.Purge) (purgeReach, error) {
	tags := project(what.Tags, strings.TrimSpace)
	what.URLs, what.Routes = project(what.URLs, strings.TrimSpace), project(what.Routes, strings.TrimSpace)
	if names := slices.Concat(tags, what.URLs, what.Routes); len(names) == 0 || slices.Contains(names, "") {
		return purgeReach{}, errors.New("list what to purge in tags, urls or routes, with no empty name")
	}
	// A tag may hold a client's text, spaces and all, so it goes both as written and trimmed.
	what.Tags = slices.Compact(slices.Sorted(slices.Values(slices.Concat(what.Tags, tags))))
	var paths []string
	for _, text := range what.URLs {
		if path, ok := httpcache.PathOf(text); ok { // or else the purge itself fails
			paths = append(paths, path)
		}
	}
	copies, routes := h.gateway.Internal().Cache.Copies, h.gateway.Status().Routes
	reach := purgeReach{copies: copies(httpcache.Change{Tags: what.Tags, Paths: paths, Routes: what.Routes}), routes: map[string]bool{}}
	examine := func(kind *purgeKind, names []string) {
		for _, name := range firstOf(names, maxExamined) {
			reach.examine(kind, name, routes, reach.copies > 0 && copies(kind.change(name)) > 0)
		}
	}
	examine(&byTag, tags)
	examine(&byPath, paths)
	examine(&byRoute, what.Routes)
	return reach, nil
}

// examine finds the routes that a name reaches. Unless a copy with that name is held, it says why none may be.
func (p *purgeReach) examine(kind *purgeKind, name string, routes []gateway.RouteStatus, held bool) {
	var templates []string
	var fits, fitsCached bool
	for _, r := range routes {
		templates = append(templates, kind.templates(r)...)
		if slices.ContainsFunc(kind.templates(r), func(template string) bool { return kind.fits(template, name) }) {
			fits, fitsCached, p.routes[r.Name] = true, fitsCached || r.Cached, r.Cached
		}
	}
	if (fits || held) && !fitsCached { // a handler adds the tag, on whichever route
		for _, r := range routes {
			p.routes[r.Name] = r.Cached
		}
	}
	switch quoted := fmt.Sprintf("%q", yamlconfig.Clip(name)); {
	case held:
	case !fits:
		p.unmatched = append(p.unmatched, fmt.Sprintf("Nothing can match this: no route with a cache has the %s %s.%s", kind.noun, quoted, nearest(name, templates)))
	case kind != &byRoute && wildcards.MatchString(name):
		p.unmatched = append(p.unmatched, quoted+" is taken letter by letter, not as a pattern, and no copy on this instance has it. To remove them all, purge their route.")
	default:
		p.absent = append(p.absent, quoted)
	}
}

// nearest returns a sentence that names the most similar template, if there is any.
func nearest(name string, templates []string) string {
	if len(templates) == 0 {
		return ""
	}
	name = strings.ToLower(yamlconfig.Clip(name))
	distance := func(template string) int { // a parameter costs little to fill in
		return levenshtein.ComputeDistance(name, strings.ToLower(wildcards.ReplaceAllString(template, "/_")))
	}
	return fmt.Sprintf(" The nearest is %q.", slices.MinFunc(templates, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) }))
}
