package gateway

import (
	"bytes"
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
)

var updateSchema = flag.Bool("update-schema", false, "rewrite snowshed.schema.json from the config structs")

type jsonSchema struct {
	Dialect              string                 `json:"$schema,omitempty"`
	Title                string                 `json:"title,omitempty"`
	Description          string                 `json:"description,omitempty"`
	Type                 []string               `json:"type,omitempty"`
	Enum                 []string               `json:"enum,omitempty"`
	Pattern              string                 `json:"pattern,omitempty"`
	Minimum              *int                   `json:"minimum,omitempty"`
	AnyOf                []*jsonSchema          `json:"anyOf,omitempty"`
	Items                *jsonSchema            `json:"items,omitempty"`
	Required             []string               `json:"required,omitempty"`
	Properties           map[string]*jsonSchema `json:"properties,omitempty"`
	PatternProperties    map[string]bool        `json:"patternProperties,omitempty"`
	AdditionalProperties json.RawMessage        `json:"additionalProperties,omitempty"`
}

// configKeys returns the fields of a struct that YAML can set.
func configKeys(t reflect.Type) (keys []reflect.StructField) {
	for f := range t.Fields() {
		if f.Tag.Get("yaml") != "-" && f.IsExported() {
			keys = append(keys, f)
		}
	}
	return keys
}

func scalarSchema(t reflect.Type) *jsonSchema {
	const variable = `\$\{`
	text := func(pattern string, otherTypes ...string) *jsonSchema {
		return &jsonSchema{Type: append(otherTypes, "string"), Pattern: pattern}
	}
	number := func(pattern, jsonType string) *jsonSchema {
		s := text(pattern, jsonType)
		s.Minimum = new(0)
		return s
	}
	enum := func(values ...string) *jsonSchema {
		return &jsonSchema{AnyOf: []*jsonSchema{{Enum: values}, text(variable)}}
	}
	return map[reflect.Type]*jsonSchema{
		reflect.TypeFor[string]():         text(""),
		reflect.TypeFor[bool]():           text(variable, "boolean"),
		reflect.TypeFor[int]():            number(variable, "integer"),
		reflect.TypeFor[float64]():        number(`%$|`+variable, "number"),
		reflect.TypeFor[ByteSize]():       number(`^[0-9.]+ *[A-Za-z]*$|`+variable, "integer"),
		reflect.TypeFor[time.Duration]():  text(`^([0-9.]+ *[A-Za-zµ]+ *)+$|` + variable),
		reflect.TypeFor[limiter.Rate]():   text(`^[1-9][0-9]* */.*[A-Za-z]$|` + variable),
		reflect.TypeFor[limiter.Quota]():  text(`^[1-9][0-9]* */ *[A-Za-z]+$|` + variable),
		reflect.TypeFor[Mode]():           enum("enforce", "shadow", "off"),
		reflect.TypeFor[queue.Priority](): enum("low", "normal", "high", "critical"),
		reflect.TypeFor[limiter.Outage](): enum("share", "allow", "deny"),
	}[t]
}

// fieldComments maps "Type.Field" to its comment.
type fieldComments map[string]string

func readFieldComments(t *testing.T) fieldComments {
	paths, _ := filepath.Glob("*.go")
	comments := fieldComments{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		comments.read(file)
	}
	return comments
}

func (c fieldComments) read(file *ast.File) {
	owner := ""
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.TypeSpec); ok {
			owner = spec.Name.Name
		} else if f, ok := node.(*ast.Field); ok && f.Doc != nil && len(f.Names) > 0 {
			c[owner+"."+f.Names[0].Name] = strings.Join(strings.Fields(f.Doc.Text()), " ")
		}
	}
}

// describe returns a field's comment, starting with its YAML key.
func (c fieldComments) describe(owner reflect.Type, f reflect.StructField) string {
	return "`" + f.Tag.Get("yaml") + "`" + strings.TrimPrefix(c[owner.Name()+"."+f.Name], f.Name)
}

func (c fieldComments) schema(t reflect.Type) *jsonSchema {
	if s := scalarSchema(t); s != nil {
		return s
	}
	switch t.Kind() {
	case reflect.Pointer:
		s := c.schema(t.Elem())
		if s.Properties != nil {
			s.Type = append(s.Type, "boolean")
		}
		return s
	case reflect.Slice:
		s := &jsonSchema{Type: []string{"array"}, Items: c.schema(t.Elem())}
		if t.Elem().Kind() == reflect.String {
			s.Type = append(s.Type, "string")
		}
		return s
	case reflect.Map:
		values, _ := json.Marshal(c.schema(t.Elem()))
		return &jsonSchema{Type: []string{"object"}, AdditionalProperties: values}
	}
	s := &jsonSchema{Type: []string{"object"}, Properties: map[string]*jsonSchema{}, AdditionalProperties: []byte("false")}
	s.Required = map[string][]string{
		"Route": {"match"}, "Sentinel": {"master", "addrs"}, "Exists": {"filter", "param"}, "Creates": {"filter"},
	}[t.Name()]
	for _, f := range configKeys(t) {
		property := c.schema(f.Type)
		property.Description = c.describe(t, f)
		s.Properties[f.Tag.Get("yaml")] = property
	}
	if t == reflect.TypeFor[Limit]() {
		s.AnyOf = []*jsonSchema{{Required: []string{"rate"}}, {Required: []string{"quota"}}, {Required: []string{"concurrency"}}}
		s.Properties["count"].Items.Type = []string{"integer", "string"}
		s.Properties["count"].Type = append(s.Properties["count"].Type, "integer")
		s.Properties["plans"].AdditionalProperties, _ = json.Marshal(jsonSchema{AnyOf: []*jsonSchema{c.schema(reflect.TypeFor[limiter.Rate]()), {Type: []string{"integer"}}}})
	}
	return s
}

func TestSchemaFollowsTheStructs(t *testing.T) {
	const path = "../snowshed.schema.json"
	s := readFieldComments(t).schema(reflect.TypeFor[Config]())
	s.Dialect, s.Title, s.PatternProperties = "http://json-schema.org/draft-07/schema#", "Snowshed config", map[string]bool{"^x-": true}
	want, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	shortList := regexp.MustCompile(`\[\s+"[^{\]]*\]`)
	want = append(shortList.ReplaceAllFunc(want, func(list []byte) []byte { return bytes.Join(bytes.Fields(list), []byte(" ")) }), '\n')
	if *updateSchema {
		if err := os.WriteFile(path, want, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the schema is out of date (%v); run: go test ./gateway -run Schema -update-schema", err)
	}
}

// The reference has a heading for each section, such as "## `routes[].cache`",
// with a row for each of its keys, or for each "key.subkey" of a small section.
func TestReferenceListsEveryKey(t *testing.T) {
	page, err := os.ReadFile("../docs/config.md")
	if err != nil {
		t.Fatal(err)
	}
	documented, section, inKeys := map[string]bool{}, "", false
	for line := range strings.Lines(string(page)) {
		quoted := append(strings.Split(line, "`"), "")[1]
		switch {
		case strings.HasPrefix(line, "## Top level"):
			section, inKeys = "", true
		case strings.HasPrefix(line, "## "):
			section, inKeys = quoted+".", quoted != ""
		case strings.HasPrefix(line, "| `") && inKeys:
			documented[section+quoted] = true
		}
	}
	var check func(path string, of reflect.Type)
	check = func(path string, of reflect.Type) {
		inner, suffix := of, ""
		if kind := of.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
			inner, suffix = of.Elem(), map[reflect.Kind]string{reflect.Slice: "[]", reflect.Map: ".NAME"}[kind]
		}
		if scalarSchema(inner) == nil && inner.Kind() == reflect.Struct {
			for _, f := range configKeys(inner) {
				check(strings.TrimPrefix(path+suffix+"."+f.Tag.Get("yaml"), "."), f.Type)
			}
		} else if !documented[path] {
			t.Errorf("docs/config.md lacks %s", path)
		}
		delete(documented, path)
	}
	check("", reflect.TypeFor[Config]())
	for path := range documented {
		t.Errorf("docs/config.md describes %s, which is no key", path)
	}

	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1) {
		if _, err := ParseConfig(example[1]); err != nil {
			t.Errorf("an example in docs/config.md does not load: %v", err)
		}
	}
}
