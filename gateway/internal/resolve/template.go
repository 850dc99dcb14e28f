package resolve

import (
	"cmp"
	"errors"
	"maps"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// A Template is zero if the route has no match to check against.
type Template struct{ pattern.Match }

// Known reports whether the route has a match.
func (t Template) Known() bool { return t.Path != "" }

// Excludes reports whether the route is tied to a method other than these.
func (t Template) Excludes(methods ...string) bool {
	return t.Method != "" && !slices.Contains(methods, t.Method)
}

// Match parses a route's match, which may be empty.
func (c *Checker) Match(at Field, text string) Template {
	if text == "" {
		return Template{}
	}
	m, err := pattern.ParseMatch(text)
	if err != nil {
		c.Fail(at, "%v", err)
	} else if (Template{m}).Excludes(pattern.Methods...) {
		c.Unknown(at, "method", m.Method, pattern.Methods)
		m.Method = ""
	}
	return Template{m}
}

// Param checks that the template has the parameter.
func (c *Checker) Param(at Field, name string, t Template) {
	switch {
	case !t.Known() || slices.Contains(t.Params, name):
	case len(t.Params) == 0:
		c.Fail(at, `the route has no parameter %q; add one to its match, as in "/products/:id"`, yamlconfig.Clip(name))
	default:
		c.Fail(at, "the route has no parameter %q; %s", yamlconfig.Clip(name), yamlconfig.Hint(name, t.Params))
	}
}

// Params checks the regular expressions for a template's parameters.
func (c *Checker) Params(at Field, params map[string]string, t Template) map[string]string {
	for _, name := range slices.Sorted(maps.Keys(params)) {
		c.Param(at.Key(name), name, t)
		// The expression is also tried as it will be used, where an unended \Q would swallow the anchor.
		_, alone := syntax.Parse(params[name], syntax.Perl)
		_, anchored := syntax.Parse(Anchored(params[name]), syntax.Perl)
		if bad, ok := errors.AsType[*syntax.Error](cmp.Or(alone, anchored)); ok {
			c.Fail(at.Key(name), "%q is not a regular expression: %s; the syntax is Go's (RE2)", yamlconfig.Clip(params[name]), bad.Code)
		} else if params[name] == "" {
			c.Fail(at.Key(name), `is empty; write a regular expression such as "[0-9]+"`)
		}
	}
	return maps.Clone(params)
}

// TagSelector reports whether a name between a tag's braces is {identity} or
// {query:NAME}. A path parameter of the same name comes first.
func (t Template) TagSelector(name string) bool {
	parameter, isQuery := strings.CutPrefix(name, "query:")
	return (name == "identity" || isQuery && parameter != "" && parameter == strings.TrimSpace(parameter)) && !slices.Contains(t.Params, name)
}

// Tags checks cache tags, and the parameters in them.
func (c *Checker) Tags(at Field, tags []string, t Template) []string {
	return Each(at, tags, func(at Field, text string) string {
		tag, err := pattern.ParseTag(text)
		if err != nil {
			c.Fail(at, "%v", err)
		}
		for _, name := range tag.Params() {
			switch {
			case t.TagSelector(name):
			case strings.Contains(name, ":") && !slices.Contains(t.Params, name):
				c.Fail(at, "%q is not known; a tag can hold a path parameter such as {id}, {identity} or {query:NAME}", yamlconfig.Clip(name))
			default:
				c.Param(at, name, t)
			}
		}
		return strings.TrimSpace(text)
	})
}

// Anchored returns a regular expression that must match a whole text.
func Anchored(expression string) string { return "^(?:" + expression + ")$" }

// Keys are the forms of a selector by which requests can be counted.
var Keys = []string{"global", "ip", "identity", "header:NAME", "cookie:NAME", "query:NAME", "param:NAME"}

// Selector resolves a value that says where in a message to look, such as ip or
// header:X-Token. It must take one of the forms, which are "kind" or "kind:NAME".
func (c *Checker) Selector(at Field, text string, t Template, forms ...string) string {
	kind, name, _ := strings.Cut(text, ":")
	kind, name = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(name)
	switch named := slices.Contains(forms, kind+":NAME"); {
	case slices.Contains(forms, kind) && name == "":
		return kind
	case !named:
		c.Fail(at, "%q is not known; use one of %s", yamlconfig.Clip(text), strings.Join(forms, ", "))
	case name == "":
		c.Fail(at, "needs a name, as in %s:NAME", kind)
	case kind == "header":
		name = c.HeaderName(at, name)
	case kind == "cookie":
		name = c.Token(at, name)
	case kind == "param":
		c.Param(at, name, t)
	}
	return kind + ":" + name
}
