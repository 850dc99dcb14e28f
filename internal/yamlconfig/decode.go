package yamlconfig

import (
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Decode reads as much of data as it can. file only labels the problems.
func Decode[T any](file string, data []byte) (T, *Source) {
	var value T
	d := decoder{
		Source:  &Source{file: file, lines: map[string]int{}, failed: map[string]bool{}, expansions: map[string]expansion{}},
		layouts: map[reflect.Type]layout{},
	}
	if root, problem := parse(data); problem != nil {
		d.fail(problem.Line, "", problem.Message)
	} else {
		d.decode(root, reflect.ValueOf(&value).Elem(), place{line: root.Line})
	}
	return value, d.Source
}

type decoder struct {
	*Source
	layouts map[reflect.Type]layout
}

// A place is where a value stands in the file.
type place struct {
	field  string
	line   int
	zeroOK bool
}

func (d decoder) fail(line int, field, message string) {
	d.failed[field] = true
	d.add(line, field, message)
}

func (d decoder) decode(n *yaml.Node, v reflect.Value, at place) {
	n = dealias(n)
	d.lines[at.field] = at.line
	switch {
	case v.Kind() == reflect.Pointer:
		d.optional(n, v, at)
	case isScalar(v):
		d.scalar(n, v, at)
	case isNull(n):
	case v.Kind() == reflect.Slice:
		d.list(n, v, at)
	case n.Kind != yaml.MappingNode && v.Kind() == reflect.Map:
		d.fail(at.line, at.field, `must hold names and their values, as in "name: value"`)
	case n.Kind != yaml.MappingNode:
		d.fail(at.line, at.field, `expected "key: value" pairs; `+Hint("", d.layout(v.Type()).names))
	case v.Kind() == reflect.Map:
		d.dictionary(n, v, at)
	default:
		d.section(n, v, at)
	}
}

// optional decodes a pointer. A section can also be switched by true and false.
func (d decoder) optional(n *yaml.Node, v reflect.Value, at place) {
	target := reflect.New(v.Type().Elem())
	if isScalar(target.Elem()) || n.Kind != yaml.ScalarNode {
		d.decode(n, target.Elem(), at)
		v.Set(target)
		return
	}
	if isNull(n) {
		d.fail(at.line, at.field, "has nothing under it; indent its keys, write {} for the defaults, or remove it to turn it off")
		return
	}
	text, ok := d.text(n, at)
	if !ok {
		return
	}
	if on, err := parseBool(strings.TrimSpace(text)); err != nil {
		d.decode(n, target.Elem(), at)
	} else if on {
		v.Set(target)
	}
}

func (d decoder) text(n *yaml.Node, at place) (string, bool) {
	if n.Tag != "" && !strings.HasPrefix(n.Tag, "!!") {
		d.fail(at.line, at.field, `starts with "!", which YAML reads as a tag; put the value in quotes`)
		return "", false
	}
	raw := written(n.Value)
	text, errs := expand(raw)
	for _, err := range errs {
		d.fail(at.line, at.field, err.Error())
	}
	if text != raw {
		d.expansions[at.field] = expansion{raw, text}
	}
	return text, len(errs) == 0
}

func (d decoder) scalar(n *yaml.Node, v reflect.Value, at place) {
	if n.Kind != yaml.ScalarNode {
		d.fail(at.line, at.field, "must be a single value; put text that starts with { or [ in quotes")
		return
	}
	if isNull(n) {
		d.fail(at.line, at.field, "has no value; give it one or remove it")
		return
	}
	text, ok := d.text(n, at)
	if !ok {
		return
	}
	if err := setScalar(v, text); err != nil {
		d.fail(at.line, at.field, err.Error())
	} else if (v.CanInt() || v.CanFloat()) && v.IsZero() && !at.zeroOK {
		d.fail(at.line, at.field, "must be above zero; remove the key to get the default")
	}
}

func (d decoder) list(n *yaml.Node, v reflect.Value, at place) {
	items := n.Content
	if n.Kind == yaml.ScalarNode && v.Type().Elem().Kind() == reflect.String && !strings.ContainsAny(n.Value, ", ") {
		items = []*yaml.Node{n}
	} else if n.Kind != yaml.SequenceNode {
		d.fail(at.line, at.field, `must be a list; write [a, b], or start each item with "- "`)
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		d.decode(item, v.Index(i), place{field: fmt.Sprintf("%s[%d]", at.field, i), line: item.Line})
	}
}

func (d decoder) dictionary(n *yaml.Node, v reflect.Value, at place) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, p := range d.pairs(n, at.field, strings.TrimSpace) {
		name, item := strings.TrimSpace(p.key), reflect.New(v.Type().Elem()).Elem()
		d.decode(p.value, item, place{field: Join(at.field, Clip(name)), line: p.line})
		v.SetMapIndex(reflect.ValueOf(name), item)
	}
}

func (d decoder) section(n *yaml.Node, v reflect.Value, at place) {
	l := d.layout(v.Type())
	var unknown []pair
	pairs := d.pairs(n, at.field, fold)
	for _, p := range pairs {
		if f, ok := l.field(p.key, pairs); ok {
			d.decode(p.value, v.Field(f.index), place{Join(at.field, f.name), p.line, f.zeroOK})
		} else if at.field != "" || !strings.HasPrefix(p.key, "x-") { // top-level x- keys hold anchors
			unknown = append(unknown, p)
		}
	}
	for _, p := range unknown {
		d.unknownKey(p, l.names, at.field)
	}
}

func (d decoder) unknownKey(p pair, known []string, field string) {
	if d.problems.Full() {
		return
	}
	// In these two slips the key is really part of a value, perhaps a secret.
	key, _, lacksSpace := strings.Cut(p.key, ":")
	meant := nearest(key, known)
	switch {
	case lacksSpace && meant != "":
		d.add(p.line, Join(field, meant), "needs a space after its colon")
	case p.bare && meant == "":
		d.add(p.line, field, "holds a word that is no key; put a value with a comma in quotes")
	default:
		d.add(p.line, Join(field, Clip(key)), "unknown key; "+Hint(key, known))
	}
	// The key that was meant is not reported again as missing.
	if meant != "" && !d.Given(Join(field, meant)) {
		d.failed[Join(field, meant)] = true
	}
}
