// Package pattern parses the templates of a config, route matches and cache
// tags, and finds the match that a request belongs to.
package pattern

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// Wildcard is the name of the parameter that a final "*" fills.
const Wildcard = "*"

// Methods are those that a match can name.
var Methods = strings.Fields(`GET HEAD POST PUT PATCH DELETE OPTIONS QUERY TRACE CONNECT PURGE SEARCH
	PROPFIND PROPPATCH REPORT MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK LINK UNLINK`)

// Match is a method and a path template in Echo's syntax. Only ParseMatch makes a usable one.
type Match struct {
	Method string // upper case; empty means any
	Path   string
	Params []string // in the order of the path

	segments []segment
}

// A segment is decoded literal text, followed by a parameter if it names one.
type segment struct {
	literal string
	param   string
}

// ParseMatch parses "GET /products/:id" or "/files/*". As in Echo, a parameter
// runs to the end of its segment, and `\:` is a literal colon.
func ParseMatch(text string) (Match, error) {
	var m Match
	switch fields := strings.Fields(text); {
	case len(fields) == 1:
		m.Path = fields[0]
	case len(fields) == 2 && isMethod(fields[0]):
		m.Method, m.Path = strings.ToUpper(fields[0]), fields[1]
	default:
		return Match{}, fmt.Errorf(`%q is not one optional method and a path, such as "GET /products/:id"`, text)
	}
	if m.Method == "ANY" || m.Method == "*" {
		m.Method = ""
	}
	if m.Path == "*" {
		m.Path = "/*"
	}
	if err := checkPath(m.Path); err != nil {
		return Match{}, err
	}
	for part := range strings.SplitSeq(m.Path[1:], "/") {
		s, err := parseSegment(part)
		if err != nil {
			return Match{}, err
		}
		m.segments = append(m.segments, s)
		if s.param == "" {
			continue
		}
		if slices.Contains(m.Params, s.param) {
			return Match{}, fmt.Errorf("the path has two parameters named %q", s.param)
		}
		m.Params = append(m.Params, s.param)
	}
	return m, nil
}

func isMethod(word string) bool {
	return word == "*" || !strings.ContainsFunc(word, func(r rune) bool {
		return (r < 'A' || r > 'Z') && (r < 'a' || r > 'z') && r != '-'
	})
}

const maxPathLength = 2048

func checkPath(path string) error {
	switch {
	case len(path) > maxPathLength:
		return fmt.Errorf("the path is longer than %d bytes", maxPathLength)
	case path[0] != '/':
		return fmt.Errorf(`the path %q does not start with "/"; a match looks like "GET /products/:id"`, path)
	case strings.ContainsAny(path, "{}"):
		return errors.New(`a path parameter is written ":id", not "{id}"`)
	case strings.ContainsAny(path, "?#"):
		return errors.New("a match has no query or fragment; routes are told apart by method and path")
	case strings.Contains(path[:len(path)-1], "*"):
		return errors.New(`"*" can only end the path; for one segment use a parameter such as ":name"`)
	case strings.ContainsFunc(path, unicode.IsControl):
		return errors.New("the path holds a control character")
	}
	return nil
}

func parseSegment(text string) (segment, error) {
	s := segment{literal: text}
	if colon := paramStart(text); colon >= 0 {
		s = segment{literal: text[:colon], param: text[colon+1:]}
		if s.param == "" || strings.Contains(s.param, "*") {
			return segment{}, fmt.Errorf(`%q is no parameter; write a name, as in ":id", or \: for a literal colon`, text)
		}
	} else if literal, ok := strings.CutSuffix(text, "*"); ok {
		s = segment{literal: literal, param: Wildcard}
	}
	s.literal = decode(strings.ReplaceAll(s.literal, `\:`, ":"))
	return s, nil
}

func paramStart(text string) int {
	for i := range len(text) {
		if text[i] == ':' && (i == 0 || text[i-1] != '\\') {
			return i
		}
	}
	return -1
}

// decode leaves text that is not validly escaped as it is.
func decode(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// String returns "GET /path", or "/path" for any method.
func (m Match) String() string {
	if m.Method == "" {
		return m.Path
	}
	return m.Method + " " + m.Path
}

// Shape is equal for two matches that take the same requests, whatever they call their parameters.
func (m Match) Shape() string {
	var b strings.Builder
	b.WriteString(m.Method)
	for _, s := range m.segments {
		b.WriteByte('/')
		b.WriteString(url.QueryEscape(s.literal))
		if s.param == Wildcard {
			b.WriteByte('*')
		} else if s.param != "" {
			b.WriteByte(':')
		}
	}
	return b.String()
}

// CatchesAll reports whether the path ends in "*".
func (m Match) CatchesAll() bool { return len(m.Params) > 0 && m.Params[len(m.Params)-1] == Wildcard }

// Param returns a parameter's value in a path that m matches, decoded exactly once.
func (m Match) Param(escapedPath, name string) string {
	if name == "" {
		return ""
	}
	rest := strings.TrimPrefix(escapedPath, "/")
	for _, s := range m.segments {
		value, after, _ := strings.Cut(rest, "/")
		if s.param == name {
			if name == Wildcard {
				value = rest
			}
			return strings.TrimPrefix(decode(value), s.literal)
		}
		rest = after
	}
	return ""
}
