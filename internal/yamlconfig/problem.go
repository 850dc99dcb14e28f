package yamlconfig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Problem is one mistake in a config. Everything but Message may be unknown.
type Problem struct {
	File    string
	Line    int
	Field   string // such as routes[2].cache.ttl
	Message string // says what to write instead
}

func (p Problem) String() string {
	var place string
	switch {
	case p.File != "" && p.Line > 0:
		place = fmt.Sprintf("%s:%d: ", p.File, p.Line)
	case p.File != "":
		place = p.File + ": "
	case p.Line > 0:
		place = fmt.Sprintf("line %d: ", p.Line)
	}
	if p.Field != "" {
		place += p.Field + ": "
	}
	return place + p.Message
}

// MaxProblems is how many problems are collected before the rest are dropped.
const MaxProblems = 1000

// Problems is an error of one line for each problem.
type Problems []Problem

// Add notes a problem, unless there are too many already.
func (ps *Problems) Add(p Problem) {
	if !ps.Full() {
		*ps = append(*ps, p)
	}
}

// Full reports whether Add would drop a problem.
func (ps Problems) Full() bool { return len(ps) >= MaxProblems }

// Err returns the problems in the order of their lines, or nil if there are none.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	slices.SortStableFunc(ps, func(a, b Problem) int { return a.Line - b.Line })
	return ps
}

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	if ps.Full() {
		lines = append(lines, fmt.Sprintf("stopped after %d errors", MaxProblems))
	}
	return strings.Join(lines, "\n")
}

// Hint names the choice that word probably stands for, or else lists the choices.
func Hint(word string, choices []string) string {
	const listed = 20
	if near := nearest(word, choices); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	switch {
	case len(choices) == 0:
		return "there are none"
	case len(choices) > listed:
		return fmt.Sprintf("use one of %s and %d more", strings.Join(choices[:listed], ", "), len(choices)-listed)
	}
	return "use one of " + strings.Join(choices, ", ")
}

func nearest(word string, choices []string) (near string) {
	const longestCompared = 64
	word = fold(word)
	if len(word) > longestCompared {
		return ""
	}
	// A slip is up to two edits, more in a long word, and never the whole word.
	best := min(max(2, len(word)/3)+1, len(word))
	for _, choice := range choices {
		distance := levenshtein.ComputeDistance(word, fold(choice[:min(len(choice), longestCompared)]))
		if distance < best {
			near, best = choice, distance
		}
	}
	return near
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes negative_ttl, Negative-TTL and negativeTtl the same key.
func fold(key string) string { return separators.Replace(strings.ToLower(key)) }

// Clip shortens text that goes into a message.
func Clip(text string) string {
	const longest = 80
	if len(text) <= longest {
		return text
	}
	return strings.ToValidUTF8(text[:longest], "") + "…"
}
