package gateway

import (
	"fmt"
	"maps"
	"slices"

	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// LoadConfig reads a YAML file as ParseConfig does. Each line of its error starts with FILE:LINE.
func LoadConfig(path string) (Config, error) {
	data, err := yamlconfig.ReadFile(path)
	if err != nil {
		return Config{}, fmt.Errorf("reading the config: %w", err)
	}
	return parseConfig(path, data)
}

// ParseConfig decodes and validates YAML, with ${VAR} in values taken from the
// environment. Its error lists every mistake with its line, its field and a
// hint. Defaults are not filled in, so code can still change what they follow.
func ParseConfig(yaml []byte) (Config, error) { return parseConfig("", yaml) }

func parseConfig(file string, data []byte) (Config, error) {
	c, source := yamlconfig.Decode[Config](file, data)
	(&resolver{Checker: resolve.Checker{Source: source}}).config(c)
	if err := source.Err(); err != nil {
		return Config{}, err
	}
	c.fromYAML = true
	return c, nil
}

// Validate returns every mistake that New would refuse, one to a line, each with its field.
func (c Config) Validate() error {
	_, err := c.resolved()
	return err
}

// Effective returns a copy of c as a gateway applies it: defaults filled in,
// spellings made uniform, and Redis never nil. It fails where ParseConfig would.
func (c Config) Effective() (Config, error) {
	var r resolver
	c = r.config(c)
	return c, r.Err()
}

// resolved is Effective for a config to which code can add nothing more.
func (c Config) resolved() (Config, error) {
	var r resolver
	c = r.config(c)
	for _, name := range sortedNames(c.Filters) {
		if f := c.Filters[name]; f.URL == "" && f.IDs == nil {
			r.Fail(resolve.Field("filters").Key(name), "has no source of ids; give it a url, or set IDs in Go")
		}
	}
	if s := c.Identity; s != nil && s.sources(c) == 0 {
		r.Fail("identity", "has no source; give it ask, jwt or header, or set Identify in Go")
	} else if s != nil && s.JWT != nil && c.VerifyJWT == nil {
		r.Fail("identity.jwt", "needs package gateway/jwtauth; set cfg.VerifyJWT = jwtauth.Verify")
	}
	return c, r.Err()
}

// resolveRoute does for a route attached in code what resolved did for c's own.
// Without a Match, whatever depends on the method or the template goes unchecked.
func (c Config) resolveRoute(route Route) (Route, error) {
	var r resolver
	r.know(c)
	for i, other := range c.Routes {
		for j, limit := range other.Limits {
			r.sharedLimit(resolve.Field("routes").Index(i).Key("limits").Index(j), limit)
		}
	}
	route, _ = r.route("", route)
	return route, r.Err()
}

// A resolver checks a config and fills in its defaults, in one pass. Each
// section's method stands beside its struct, takes the section by value, and
// returns a copy that shares no memory.
type resolver struct {
	resolve.Checker

	mode      Mode
	backends  map[string]Backend
	rooms     map[string]Room
	filters   map[string]Filter
	limits    map[string]namedLimit
	hasSecret bool
}

// know takes from a config what its routes refer to.
func (r *resolver) know(c Config) {
	r.mode, r.backends, r.filters, r.limits = c.Mode, c.Backends, c.Filters, map[string]namedLimit{}
	r.hasSecret, r.rooms = len(c.Secret) > 0, c.Rooms
}

func sortedNames[T any](items map[string]T) []string { return slices.Sorted(maps.Keys(items)) }
