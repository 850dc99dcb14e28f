package pattern

import (
	"net/url"
	"slices"
	"strings"
)

// Servers differ in how they read a path. Express takes /LOGIN and /login/ for
// /login, nginx takes //login and /a/../login, and Tomcat /login;x. This file
// lists those readings, so that a route's protection does not depend on the spelling.

// A Reading is a path as some server takes it.
type Reading struct {
	// Path is escaped, and has no empty segment. Its letters keep their case.
	Path string
	// Climbs says that a ".." has removed a segment.
	Climbs bool
}

// What a server may or may not do to a path. Each one merges slashes.
const (
	splitsEscaped = 1 << iota // %2F and a backslash separate segments
	dropsParams               // a segment ends at ";" or "#"
	resolvesDots
	allQuirks = 1<<iota - 1
)

// AppendReadings adds each distinct reading of an escaped path, the most changed one first.
func AppendReadings(to []Reading, escaped string) []Reading {
	if !strings.ContainsAny(escaped, `%;\`) && !strings.Contains(escaped, "//") && !strings.Contains(escaped, "/.") {
		if len(escaped) > 1 {
			escaped = strings.TrimSuffix(escaped, "/")
		}
		return append(to, Reading{Path: escaped})
	}
	for quirks := allQuirks; quirks >= 0; quirks-- {
		if r := read(escaped, quirks); !slices.Contains(to, r) {
			to = append(to, r)
		}
	}
	return to
}

func read(escaped string, quirks int) (r Reading) {
	var kept []string
	for part := range strings.SplitSeq(escaped, "/") {
		segments := []string{decode(part)}
		if quirks&splitsEscaped != 0 {
			segments = strings.FieldsFunc(segments[0], func(c rune) bool { return c == '/' || c == '\\' })
		}
		for _, segment := range segments {
			if end := strings.IndexAny(segment, ";#"); end >= 0 && quirks&dropsParams != 0 {
				segment = segment[:end]
			}
			switch resolves := quirks&resolvesDots != 0; {
			case segment == "", resolves && segment == ".":
			case resolves && segment == "..":
				kept, r.Climbs = kept[:max(len(kept)-1, 0)], true
			default:
				kept = append(kept, url.PathEscape(segment))
			}
		}
	}
	r.Path = "/" + strings.Join(kept, "/")
	return r
}

// Respell returns a path that m matches loosely as m itself would spell it.
func (m Match) Respell(escaped string) string {
	var b strings.Builder
	rest := strings.TrimPrefix(escaped, "/")
	for _, s := range m.segments {
		value, after, _ := strings.Cut(rest, "/")
		switch s.param {
		case "":
			value = url.PathEscape(s.literal)
		case Wildcard:
			value = rest
		}
		b.WriteString("/" + value)
		rest = after
	}
	return b.String()
}

// LooseRouter is a Router for Readings. It ignores letter case and a final slash.
type LooseRouter[T any] struct {
	router  Router[*[]T]
	byShape map[string]*[]T
	implied map[string]bool
}

// Add files value beside any others whose matches read the same.
func (r *LooseRouter[T]) Add(m Match, value T) {
	if r.byShape == nil {
		r.byShape, r.implied = map[string]*[]T{}, map[string]bool{}
	}
	var segments []segment
	for _, s := range m.segments {
		s.literal = strings.ToLower(s.literal)
		if s != (segment{}) {
			segments = append(segments, s)
		}
	}
	r.add(m.Method, segments, value, false)
	// A reading of /api/ is /api, which /api/* takes unless another match does.
	if last := len(segments) - 1; last > 0 && segments[last] == (segment{param: Wildcard}) {
		r.add(m.Method, segments[:last], value, true)
	}
}

func (r *LooseRouter[T]) add(method string, segments []segment, value T, implied bool) {
	m := Match{Method: method, segments: segments}
	if len(segments) == 0 {
		m.segments = []segment{{}}
	}
	shape := m.Shape()
	switch values := r.byShape[shape]; {
	case values == nil, r.implied[shape] && !implied:
		r.byShape[shape], r.implied[shape] = &[]T{value}, implied
		r.router.Add(m, r.byShape[shape])
	case r.implied[shape] == implied:
		*values = append(*values, value)
	}
}

// Find returns the values of the most specific match for a Reading's path.
func (r *LooseRouter[T]) Find(method, escaped string) []T {
	if strings.Contains(escaped, "%") { // an escaped letter has a case too
		segments := strings.Split(escaped, "/")
		for i, s := range segments {
			segments[i] = url.PathEscape(strings.ToLower(decode(s)))
		}
		escaped = strings.Join(segments, "/")
	}
	if values, ok := r.router.Find(method, strings.ToLower(escaped)); ok {
		return *values
	}
	return nil
}
