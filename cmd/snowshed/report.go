package main

import (
	"cmp"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/snowshed/snowshed/gateway"
)

// A report describes an effective config in the file's own words, without its secrets. It goes
// by the fields' tags: show:"secret" hides a value, show:"origin" most of a URL, and show:"size" a long text.
type report struct{ strings.Builder }

func (r *report) heading(text string) {
	if r.Len() > 0 {
		r.WriteString("\n")
	}
	r.WriteString(text + "\n")
}

// row leaves out empty parts, and itself if all are.
func (r *report) row(label string, parts ...string) {
	if text := joined(parts); text != "" {
		fmt.Fprintf(r, "  %-15s %s\n", label, text)
	}
}

func (r *report) config(cfg gateway.Config) {
	top := cfg
	top.Backends, top.Rooms, top.Filters, top.Routes = nil, nil, nil, nil
	r.section("gateway", reflect.ValueOf(top))
	if redisServers(cfg.Redis) == "" {
		r.row("note", "no Redis is named, so instances share nothing unless the application passes a client")
	}
	r.sections("backend", reflect.ValueOf(cfg.Backends))
	r.sections("room", reflect.ValueOf(cfg.Rooms))
	r.sections("filter", reflect.ValueOf(cfg.Filters))
	for _, route := range cfg.Routes {
		title := "route " + route.Match + flag(" ("+route.Name+")", route.Name != route.Match)
		route.Name, route.Match = "", ""
		r.section(title, reflect.ValueOf(route))
	}
}

func (r *report) sections(kind string, byName reflect.Value) {
	for _, name := range sortedKeys(byName) {
		r.section(kind+" "+name.String(), byName.MapIndex(name))
	}
}

// section gives a row to each setting of a struct, and to each item of a list of structs.
func (r *report) section(title string, v reflect.Value) {
	r.heading(title)
	for field, value := range v.Fields() {
		switch key := keyOf(field); {
		case key == "":
		case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct:
			for _, item := range value.Seq2() {
				r.row(key, describe(item, ""))
			}
		default:
			r.row(key, describe(value, field.Tag.Get("show")))
		}
	}
}

// keyOf is empty for a field that only Go can set.
func keyOf(field reflect.StructField) string {
	variant, _, _ := strings.Cut(field.Tag.Get("variant"), " ")
	return cmp.Or(variant, strings.TrimPrefix(field.Tag.Get("yaml"), "-"))
}

// describe returns "" for a setting that is off.
func describe(v reflect.Value, show string) string {
	switch value := v.Interface().(type) {
	case time.Duration:
		return flag(strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(value.String()), value != 0)
	case gateway.ByteSize:
		return humanize.IBytes(uint64(value))
	case *float64:
		return fmt.Sprint(*value)
	case fmt.Stringer:
		return value.String()
	}
	var parts []string
	switch {
	case v.IsZero():
		return ""
	case v.Kind() == reflect.Pointer:
		return cmp.Or(describe(v.Elem(), show), "{}")
	case v.Kind() == reflect.Slice:
		for _, item := range v.Seq2() {
			parts = append(parts, describe(item, show))
		}
		return list(parts)
	case v.Kind() == reflect.Map:
		for _, name := range sortedKeys(v) {
			parts = append(parts, part(name.String(), describe(v.MapIndex(name), show)))
		}
		return list(parts)
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if key := keyOf(field); key != "" {
				parts = append(parts, part(key, describe(value, field.Tag.Get("show"))))
			}
		}
		return joined(parts)
	case show == "secret":
		return "set"
	case show == "origin":
		return origin(v.String())
	case show == "size":
		return fmt.Sprintf("of %d bytes", v.Len())
	}
	return fmt.Sprint(v)
}

func sortedKeys(byName reflect.Value) []reflect.Value {
	return slices.SortedFunc(byName.Seq(), func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) })
}

// part is "name value", or empty if the value is.
func part(name, value string) string { return flag(name+" "+value, value != "") }

func flag(text string, on bool) string {
	if on {
		return text
	}
	return ""
}

func joined(parts []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), ", ")
}

func list(items []string) string { return flag("["+joined(items)+"]", len(items) > 0) }

// origin drops the parts of a URL that can hold a secret, and marks a path or query that it has dropped.
func origin(text string) string {
	u, err := url.Parse(text)
	if err != nil || text == "" {
		return ""
	}
	if database, err := strconv.Atoi(strings.TrimPrefix(u.Path, "/")); err == nil && strings.HasPrefix(u.Scheme, "redis") {
		return u.Scheme + "://" + u.Host + flag(u.Path, database != 0)
	}
	return u.Scheme + "://" + u.Host + flag("/…", len(u.Path) > 1 || u.RawQuery != "")
}
