package yamlconfig

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

type pair struct {
	key   string
	line  int
	value *yaml.Node
	bare  bool // a word alone between the commas of {...}
}

// pairs returns a mapping's own entries, then those it merges in with "<<".
// Keys are the same if normal makes them so.
func (d decoder) pairs(n *yaml.Node, field string, normal func(string) string) []pair {
	var own, merged []pair
	lines := map[string]int{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := dealias(n.Content[i]), n.Content[i+1]
		p := pair{written(key.Value), n.Content[i].Line, value, n.Style == yaml.FlowStyle && isNull(value)}
		first, repeated := lines[normal(p.key)]
		switch {
		case key.Kind != yaml.ScalarNode:
			d.add(p.line, field, "a key must be plain text")
		case key.ShortTag() == "!!merge":
			merged = append(merged, d.merge(dealias(value), p.line, field, normal)...)
		case repeated:
			d.add(p.line, Join(field, Clip(p.key)), fmt.Sprintf("duplicate key, given first on line %d; keep one", first))
		default:
			lines[normal(p.key)] = p.line
			own = append(own, p)
		}
	}
	for _, p := range merged {
		if _, overridden := lines[normal(p.key)]; !overridden {
			lines[normal(p.key)] = p.line
			own = append(own, p)
		}
	}
	return own
}

func (d decoder) merge(n *yaml.Node, line int, field string, normal func(string) string) (merged []pair) {
	sources := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		sources = n.Content
	}
	for _, source := range sources {
		if source = dealias(source); source.Kind == yaml.MappingNode {
			merged = append(merged, d.pairs(source, field, normal)...)
		} else {
			d.add(line, field, `"<<" needs keys to merge, as in "<<: *defaults"`)
		}
	}
	return merged
}

// A layout holds the keys of a struct.
type layout struct {
	names  []string
	fields map[string]structField // by folded name
	// variants are fields tagged `variant:"KEY with OTHER"`. Such a field takes KEY's value where OTHER is given too.
	variants []variant
}

type variant struct {
	structField
	with string
}

// field returns the field for a key, among the pairs of its mapping.
func (l layout) field(key string, pairs []pair) (structField, bool) {
	for _, v := range l.variants {
		if fold(key) == fold(v.name) && slices.ContainsFunc(pairs, func(p pair) bool { return fold(p.key) == fold(v.with) }) {
			return v.structField, true
		}
	}
	f, ok := l.fields[fold(key)]
	return f, ok
}

type structField struct {
	name   string
	index  int
	zeroOK bool
}

func (d decoder) layout(t reflect.Type) layout {
	l, ok := d.layouts[t]
	if ok {
		return l
	}
	l.fields = map[string]structField{}
	for i := range t.NumField() {
		tag := t.Field(i).Tag
		if name := tag.Get("yaml"); name != "" && name != "-" {
			l.names = append(l.names, name)
			l.fields[fold(name)] = structField{name, i, tag.Get("zero") == "ok"}
		} else if name, with, ok := strings.Cut(tag.Get("variant"), " with "); ok {
			l.variants = append(l.variants, variant{structField{name: name, index: i}, with})
		}
	}
	d.layouts[t] = l
	return l
}
