// Package resolve checks the values of a config and brings them to one spelling.
// Each method takes a value and the field that holds it, reports what is wrong
// with it, and returns the value to use. It runs at a start or a reload, never
// for a request.
package resolve

import (
	"fmt"
	"maps"
	"slices"

	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// Checker collects the mistakes in one config. The zero value is ready to use.
type Checker struct {
	// Source, if set, takes the mistakes of a config from a file, and adds their lines.
	Source *yamlconfig.Source
	// Failures counts the mistakes so far.
	Failures int

	problems yamlconfig.Problems
}

// Err lists the mistakes of a config that has no Source.
func (c *Checker) Err() error { return c.problems.Err() }

// Fail reports a mistake. Values go in as %q, and those that can hold a password not at all.
func (c *Checker) Fail(at Field, format string, args ...any) {
	c.Failures++
	message := fmt.Sprintf(format, args...)
	if c.Source != nil {
		c.Source.Report(string(at), message)
		return
	}
	c.problems.Add(yamlconfig.Problem{Field: string(at), Message: message})
}

// Unread reports whether the file gave the field a value that could not be
// read. Its absence is then no further mistake.
func (c *Checker) Unread(at Field) bool { return c.Source != nil && c.Source.Failed(string(at)) }

// Given reports whether the file has the field, even with an empty value.
func (c *Checker) Given(at Field) bool { return c.Source != nil && c.Source.Given(string(at)) }

// Unknown reports a word that is none of the choices, with the nearest one.
func (c *Checker) Unknown(at Field, what, word string, choices []string) {
	c.Fail(at, "unknown %s %q; %s", what, yamlconfig.Clip(word), yamlconfig.Hint(word, choices))
}

// Reference looks up the name of a backend or a filter.
func Reference[T any](c *Checker, at Field, what, name string, defined map[string]T) (T, bool) {
	item, ok := defined[name]
	switch {
	case ok || c.Unread(Field(what+"s")):
	case len(defined) == 0 || c.Failures >= yamlconfig.MaxProblems:
		c.Fail(at, "unknown %s %q; define it under %ss", what, yamlconfig.Clip(name), what)
	default:
		c.Unknown(at, what, name, slices.Sorted(maps.Keys(defined)))
	}
	return item, ok
}

// A Field is the path of a value, such as routes[2].cache.ttl.
type Field string

// Key returns the field of that name below f.
func (f Field) Key(name string) Field {
	return Field(yamlconfig.Join(string(f), yamlconfig.Clip(name)))
}

// Index returns the field of f's i-th item.
func (f Field) Index(i int) Field { return Field(fmt.Sprintf("%s[%d]", f, i)) }

// Optional resolves a section that may be left out.
func Optional[T any](section *T, resolve func(T) T) *T {
	if section == nil {
		return nil
	}
	return new(resolve(*section))
}

// Each resolves a copy of a list.
func Each[T any](at Field, items []T, resolve func(Field, T) T) []T {
	items = slices.Clone(items)
	for i, item := range items {
		items[i] = resolve(at.Index(i), item)
	}
	return items
}

// EachNamed resolves a copy of a map, and checks its names.
func EachNamed[T any](c *Checker, at Field, items map[string]T, resolve func(Field, T) T) map[string]T {
	items = maps.Clone(items)
	for _, name := range slices.Sorted(maps.Keys(items)) {
		if name == "" || name != c.Name(at.Key(name), name, "") {
			c.Fail(at.Key(name), "needs a name, with no spaces around it")
		}
		items[name] = resolve(at.Key(name), items[name])
	}
	return items
}
