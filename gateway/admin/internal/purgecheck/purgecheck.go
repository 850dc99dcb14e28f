// Package purgecheck works out which copies and routes a purge reaches, and explains the
// names in it that reach none.
package purgecheck

import (
	"cmp"
	"fmt"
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

// maxExamined bounds the names of one kind that are looked at closely, since each may cost a pass over the cache.
const maxExamined = 8

// Result is what a purge would reach.
type Result struct {
	// Routes are the cached routes that may lose copies.
	Routes []gateway.RouteStatus
	// Copies counts those that this instance will lose.
	Copies int
	// Unmatched has a message for each name that reaches no route, and Absent quotes the others that reach no copy.
	Unmatched, Absent []string
}

type checker struct {
	routes  []gateway.RouteStatus
	reached map[string]bool
}

// looksLikePattern finds a wildcard or a template's parameter, in a tag or an escaped path.
var looksLikePattern = regexp.MustCompile(`\*|\{.*\}|%7B.*%7D|/:`)

// Check takes the routes of a status, and a way to count the copies that a change would remove.
func Check(what gateway.Purge, routes []gateway.RouteStatus, copies func(httpcache.Change) int) (result Result) {
	c := checker{routes: routes, reached: map[string]bool{}}
	all := httpcache.Change{Tags: what.Tags, Routes: what.Routes}
	for _, text := range what.URLs {
		if path, ok := httpcache.PathOf(text); ok { // or else the purge itself fails
			all.Paths = append(all.Paths, path)
		}
	}
	result.Copies = copies(all)
	examine := func(names []string, whyNot func(name string, held bool) string, alone func([]string) httpcache.Change) {
		for i, name := range names {
			if i == maxExamined {
				c.reach(func(gateway.RouteStatus) bool { return true })
				break
			}
			held, quoted := result.Copies > 0 && copies(alone([]string{name})) > 0, fmt.Sprintf("%q", yamlconfig.Clip(name))
			switch why := whyNot(name, held); {
			case held:
			case why != "":
				result.Unmatched = append(result.Unmatched, "Nothing can match this: "+why)
			case looksLikePattern.MatchString(name) && alone(names).Routes == nil:
				result.Unmatched = append(result.Unmatched, quoted+" is taken letter by letter, not as a pattern, and no copy on this instance has it. To remove them all, purge their route.")
			default:
				result.Absent = append(result.Absent, quoted)
			}
		}
	}
	trimmed := slices.DeleteFunc(slices.Clone(all.Tags), func(tag string) bool { return tag != strings.TrimSpace(tag) })
	examine(trimmed, c.tag, func(one []string) httpcache.Change { return httpcache.Change{Tags: one} })
	examine(all.Paths, c.path, func(one []string) httpcache.Change { return httpcache.Change{Paths: one} })
	examine(all.Routes, c.route, func(one []string) httpcache.Change { return httpcache.Change{Routes: one} })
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

func (c checker) tag(name string, held bool) (whyNot string) {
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
	if len(fitting) > 0 || held { // a handler adds it, on whichever route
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

func (c checker) path(path string, _ bool) (whyNot string) {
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

func (c checker) route(name string, _ bool) (whyNot string) {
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
