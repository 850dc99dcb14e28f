package pattern

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Tag is a cache tag with places for path parameters, such as "product:{id}".
type Tag struct {
	literals []string // one before each parameter
	params   []string
	tail     string
	text     string
}

// ParseTag parses a tag. Braces always enclose a parameter's name; the wildcard's is {*}.
func ParseTag(text string) (Tag, error) {
	rest := strings.TrimSpace(text)
	if rest == "" {
		return Tag{}, errors.New(`a tag cannot be empty; write one such as "product:{id}"`)
	}
	if strings.ContainsFunc(rest, unicode.IsControl) {
		return Tag{}, fmt.Errorf("the tag %q holds a control character", text)
	}
	t := Tag{text: rest}
	for strings.ContainsAny(rest, "{}") {
		literal, inside, _ := strings.Cut(rest, "{")
		name, after, closed := strings.Cut(inside, "}")
		name = strings.TrimSpace(name)
		if !closed || name == "" || strings.Contains(literal, "}") || strings.Contains(name, "{") {
			return Tag{}, fmt.Errorf(`the braces in %q do not enclose a parameter's name, as in "product:{id}"`, text)
		}
		t.literals = append(t.literals, literal)
		t.params = append(t.params, name)
		rest = after
	}
	t.tail = rest
	return t, nil
}

// String returns the tag as it was written.
func (t Tag) String() string { return t.text }

// Params returns the names of the parameters, in order.
func (t Tag) Params() []string { return slices.Clone(t.params) }

// Expand fills in the parameters. Their values are never read as templates.
func (t Tag) Expand(param func(name string) string) string {
	if len(t.params) == 0 {
		return t.tail
	}
	text := make([]byte, 0, 128)
	for i, name := range t.params {
		text = append(append(text, t.literals[i]...), param(name)...)
	}
	return string(append(text, t.tail...))
}
