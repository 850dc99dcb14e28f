package pattern

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Router finds the most specific match for a request: at each segment a
// literal wins over a parameter, and a parameter over a wildcard. The zero
// value is empty. Find is safe concurrently once every Add has returned.
type Router[T any] struct {
	root node[T]
}

type node[T any] struct {
	literals  map[string]*node[T]
	params    []edge[T]
	wildcards []edge[T]
	methods   []entry[T]
}

// An edge leads to a parameter that follows a prefix, usually the empty one.
// Edges are kept with the longest prefix first.
type edge[T any] struct {
	prefix string
	to     *node[T]
}

type entry[T any] struct {
	method string
	value  T
}

// Add files value under m, in place of any earlier value of the same Shape.
func (r *Router[T]) Add(m Match, value T) {
	n := &r.root
	for _, s := range m.segments {
		switch s.param {
		case "":
			n = n.literal(s.literal)
		case Wildcard:
			n = follow(&n.wildcards, s.literal)
		default:
			n = follow(&n.params, s.literal)
		}
	}
	n.methods = slices.DeleteFunc(n.methods, func(e entry[T]) bool { return e.method == m.Method })
	n.methods = append(n.methods, entry[T]{m.Method, value})
}

func (n *node[T]) literal(text string) *node[T] {
	if n.literals == nil {
		n.literals = map[string]*node[T]{}
	}
	if n.literals[text] == nil {
		n.literals[text] = &node[T]{}
	}
	return n.literals[text]
}

func follow[T any](edges *[]edge[T], prefix string) *node[T] {
	for _, e := range *edges {
		if e.prefix == prefix {
			return e.to
		}
	}
	to := &node[T]{}
	*edges = append(*edges, edge[T]{prefix, to})
	slices.SortFunc(*edges, func(a, b edge[T]) int { return len(b.prefix) - len(a.prefix) })
	return to
}

// Find returns the value for a request. The path is not cleaned. Among the
// matches of one path MethodsFor decides. A parameter is never empty; a wildcard can be.
func (r *Router[T]) Find(method, escapedPath string) (T, bool) {
	if path, ok := strings.CutPrefix(escapedPath, "/"); ok || escapedPath == "" {
		if e := r.root.find(method, path); e != nil {
			return e.value, true
		}
	}
	var none T
	return none, false
}

func (n *node[T]) find(method, path string) *entry[T] {
	head, rest, more := strings.Cut(path, "/")
	below := func(child *node[T]) *entry[T] {
		if more {
			return child.find(method, rest)
		}
		return child.forMethod(method)
	}

	var buffer [256]byte
	text := appendDecoded(buffer[:0], head)
	if child := n.literals[string(text)]; child != nil {
		if e := below(child); e != nil {
			return e
		}
	}
	for _, p := range n.params {
		if len(text) > len(p.prefix) && string(text[:len(p.prefix)]) == p.prefix {
			if e := below(p.to); e != nil {
				return e
			}
		}
	}
	for _, w := range n.wildcards {
		if len(text) >= len(w.prefix) && string(text[:len(w.prefix)]) == w.prefix {
			if e := w.to.forMethod(method); e != nil {
				return e
			}
		}
	}
	return nil
}

// MethodsFor lists the methods whose routes may answer a request, best first:
// its own, GET for HEAD, and "" for a route that names none. One may repeat.
func MethodsFor(method string) [3]string {
	if method == http.MethodHead {
		return [3]string{method, http.MethodGet, ""}
	}
	return [3]string{method, "", ""}
}

func (n *node[T]) forMethod(method string) *entry[T] {
	for _, candidate := range MethodsFor(method) {
		for i := range n.methods {
			if n.methods[i].method == candidate {
				return &n.methods[i]
			}
		}
	}
	return nil
}

// appendDecoded is decode into a caller's buffer, which keeps Find from allocating.
func appendDecoded(dst []byte, text string) []byte {
	for rest := text; ; {
		plain, escaped, found := strings.Cut(rest, "%")
		dst = append(dst, plain...)
		if !found {
			return dst
		}
		b, err := strconv.ParseUint(escaped[:min(2, len(escaped))], 16, 8)
		if err != nil || len(escaped) < 2 {
			return append(dst[:0], text...)
		}
		dst, rest = append(dst, byte(b)), escaped[2:]
	}
}
