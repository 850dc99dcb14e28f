// Package purgecheck works out which routes a purge reaches, and explains the
// names in it that reach none.
package purgecheck

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// maxExamined bounds the names of one kind that are looked at closely, since each may cost a pass over the cache.
const maxExamined = 8

// Result is what a purge would reach.
type Result struct {
	// Routes are the cached routes that may lose copies.
	Routes []gateway.RouteStatus
	// Unmatched has a message for each name that reaches none.
	Unmatched []string
}

type checker struct {
	routes   []gateway.RouteStatus
	holdsTag func(string) bool
	reached  map[string]bool
}

// Check takes the routes of a status, and a way to ask the cache about a tag that no route names.
func Check(what gateway.Purge, routes []gateway.RouteStatus, holdsTag func(string) bool) (result Result) {
	c := checker{routes: routes, holdsTag: holdsTag, reached: map[string]bool{}}
	examine := func(names []string, whyNot func(string) string) {
		for i, name := range names {
			if i == maxExamined {
				c.reach(func(gateway.RouteStatus) bool { return true })
				break
			}
			if why := whyNot(name); why != "" {
				result.Unmatched = append(result.Unmatched, "Nothing can match this: "+why)
			}
		}
	}
	examine(slices.DeleteFunc(slices.Clone(what.Tags), func(tag string) bool { return tag != strings.TrimSpace(tag) }), c.tag)
	examine(what.URLs, c.url)
	examine(what.Routes, c.route)
	result.Routes = slices.DeleteFunc(slices.Clone(routes), func(r gateway.RouteStatus) bool { return !c.reached[r.Name] })
	return result
}

// reach marks the cached routes that pass the test, and reports whether there was one.
func (c checker) reach(test func(gateway.RouteStatus) bool) (found bool) {
	for _, r := range c.routes {
		if r.Cached && test(r) {
			c.reached[r.Name], found = true, true
		}
	}
	return found
}

func (c checker) tag(name string) (whyNot string) {
	var templates []string
	for _, r := range c.routes {
		templates = append(templates, r.Tags...)
	}
	slices.Sort(templates)
	templates = slices.Compact(templates)
	fitting := slices.DeleteFunc(slices.Clone(templates), func(template string) bool { return !fits(template, name) })
	if c.reach(func(r gateway.RouteStatus) bool {
		return slices.ContainsFunc(r.Tags, func(template string) bool { return slices.Contains(fitting, template) })
	}) {
		return ""
	}
	if len(fitting) > 0 || c.holdsTag(name) { // a handler adds it, on whichever route
		c.reach(func(gateway.RouteStatus) bool { return true })
		return ""
	}
	return fmt.Sprintf("no route names the tag %q, and no copy on this instance has it.%s", yamlconfig.Clip(name), nearest("tag", name, templates))
}

// fits reports whether a template such as "product:{id}" can give the tag.
func fits(template, tag string) bool {
	parsed, err := pattern.ParseTag(template)
	if err != nil {
		return false
	}
	const gap = "\x00" // which no template holds
	expression := strings.ReplaceAll(regexp.QuoteMeta(parsed.Expand(func(string) string { return gap })), gap, ".*")
	matched, _ := regexp.MatchString("(?s)^"+expression+"$", tag)
	return matched
}

func (c checker) url(text string) (whyNot string) {
	u, err := url.ParseRequestURI(text)
	if err != nil {
		return "" // the purge itself fails
	}
	path := cmp.Or(u.EscapedPath(), "/")
	var cachedPaths []string
	// A route that is not the best match counts too, since mounts can be nested.
	if c.reach(func(r gateway.RouteStatus) bool {
		match, err := pattern.ParseMatch(r.Match)
		if err != nil {
			return false
		}
		cachedPaths = append(cachedPaths, match.Path)
		var router pattern.Router[struct{}]
		router.Add(match, struct{}{})
		_, found := router.Find(cmp.Or(match.Method, http.MethodGet), path)
		return found
	}) {
		return ""
	}
	return fmt.Sprintf("no route with a cache serves %q.%s", yamlconfig.Clip(path), nearest("route with one", path, cachedPaths))
}

func (c checker) route(name string) (whyNot string) {
	if c.reach(func(r gateway.RouteStatus) bool { return r.Name == name }) {
		return ""
	}
	var cached []string
	for _, r := range c.routes {
		if r.Cached {
			cached = append(cached, r.Name)
		}
	}
	return fmt.Sprintf("no route with a cache is named %q.%s", yamlconfig.Clip(name), nearest("route with one", name, cached))
}

// placeholders are the parameters of a tag or a path, which cost nothing to fill in.
var placeholders = regexp.MustCompile(`\{[^}]*\}|/:[^/]*`)

// nearest returns a sentence that names the most similar choice, if there is any.
func nearest(kind, name string, choices []string) string {
	if len(choices) == 0 {
		return ""
	}
	name = strings.ToLower(yamlconfig.Clip(name))
	distance := func(choice string) int {
		return levenshtein.ComputeDistance(name, strings.ToLower(placeholders.ReplaceAllString(choice, "/_")))
	}
	return fmt.Sprintf(" The nearest %s is %q.", kind, slices.MinFunc(choices, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) }))
}
