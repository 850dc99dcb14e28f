// Package yamlconfig reads a YAML file into a struct, and reports every
// mistake with its line, its field and a hint.
//
// Fields are named by their yaml tags. Since a zero in a struct means "left
// out", a written 0 is refused unless the field is tagged zero:"ok".
//
// A file is UTF-8, with or without a byte order mark or CRLF, and has 4 MiB at most. With every
// alias written out it can have 1,000,000 values, 32 MiB of text and 32 levels. Case does not
// matter in keys, and a repeated key is an error. Variables are expanded in values only, after
// parsing.
package yamlconfig

import "strings"

// Source is what is known of a decoded file.
type Source struct {
	file       string
	problems   Problems
	lines      map[string]int
	failed     map[string]bool
	expansions map[string]expansion
}

// Report adds a problem found in a decoded value, unless the field was not
// decoded in the first place. A message must quote the value (%q) or leave it
// out, so that a variable's content can be hidden.
func (s *Source) Report(field, message string) {
	if !s.Failed(field) {
		s.add(s.line(field), field, message)
	}
}

// Given reports whether the file has the field.
func (s *Source) Given(field string) bool { return s.lines[field] > 0 }

// Failed reports whether a field, or one that holds it, was written but could not be read.
func (s *Source) Failed(field string) bool {
	for ; field != ""; field = parent(field) {
		if s.failed[field] {
			return true
		}
	}
	return s.failed[""]
}

// Err returns the Problems so far, or nil.
func (s *Source) Err() error { return s.problems.Err() }

func (s *Source) add(line int, field, message string) {
	if e, ok := s.expansions[field]; ok {
		message = e.hide(message)
	}
	s.problems.Add(Problem{File: s.file, Line: line, Field: field, Message: message})
}

// line is that of the field or, if it was left out, of the nearest one that holds it.
func (s *Source) line(field string) int {
	for ; field != ""; field = parent(field) {
		if line, ok := s.lines[field]; ok {
			return line
		}
	}
	return 1
}

func parent(field string) string { return field[:max(0, strings.LastIndexAny(field, ".["))] }

// Join names the field under a key.
func Join(field, key string) string {
	if field == "" {
		return key
	}
	return field + "." + key
}
