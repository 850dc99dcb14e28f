package yamlconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The bounds of a file. All but the first apply with every alias written out.
const (
	maxFileBytes = 4 << 20
	maxTextBytes = 32 << 20
	maxValues    = 1_000_000
	maxDepth     = 32
)

// ReadFile reads no more of a file than Decode needs to refuse it as too large.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, maxFileBytes+1))
}

// parse returns the file's one document, which is safe to walk through its aliases.
func parse(data []byte) (*yaml.Node, *Problem) {
	if len(data) > maxFileBytes {
		return nil, &Problem{Line: 1, Message: fmt.Sprintf("the file is too large: the limit is %d MiB", maxFileBytes>>20)}
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(shieldVariables(data))); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Problem{Line: 1, Message: "the file is empty; write {} if no settings are meant"}
		case errors.Is(err, io.EOF):
			_, problem := extents{}.measure(root, 0)
			return root, problem
		case err != nil:
			return nil, syntaxProblem(err, data)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, &Problem{Line: document.Line, Message: `a second document starts here; remove the "---"`}
		default:
			root = document.Content[0]
		}
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

var (
	syntaxError   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

func syntaxProblem(err error, data []byte) *Problem {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	message, hint := parts[2], `check the indentation, and put values that hold any of {}[],:#* in quotes`
	if anchor := unknownAnchor.FindStringSubmatch(message); anchor != nil {
		// The name is left out, since it may be a password that starts with "*".
		before, _, _ := bytes.Cut(data, []byte("*"+anchor[1]))
		line = bytes.Count(before, []byte("\n")) + 1
		message, hint = "an alias has no anchor above it", `put a value that starts with "*" in quotes`
	} else if strings.Contains(message, "UTF-8") {
		hint = "save the file as UTF-8"
	} else if strings.Contains(message, "tab") || strings.Contains(message, "cannot start any token") {
		hint = "indent with spaces, not tabs, and put a value that starts with a symbol in quotes"
	}
	return &Problem{Line: max(line, 1), Message: "not valid YAML: " + message + "; " + hint}
}

// An extent is the size of a node with its aliases written out.
type extent struct{ values, bytes, depth int }

// extents remembers the anchors, so that measuring takes time linear in the file.
type extents map[*yaml.Node]extent

func (known extents) measure(n *yaml.Node, level int) (extent, *Problem) {
	line := n.Line
	n = dealias(n)
	e, measured := known[n]
	if level+e.depth > maxDepth {
		return e, &Problem{Line: line, Message: fmt.Sprintf("values and aliases nest too deep: the limit is %d levels", maxDepth)}
	}
	if measured {
		return e, nil
	}
	e = extent{values: 1, bytes: len(n.Value)}
	for _, child := range n.Content {
		c, problem := known.measure(child, level+1)
		if problem != nil {
			return e, problem
		}
		e = extent{e.values + c.values, e.bytes + c.bytes, max(e.depth, c.depth+1)}
		if e.values > maxValues || e.bytes > maxTextBytes {
			return e, &Problem{Line: child.Line, Message: fmt.Sprintf(
				"the file is too large with each alias written out: the limit is %d values and %d MiB", maxValues, maxTextBytes>>20)}
		}
	}
	if n.Anchor != "" {
		known[n] = e
	}
	return e, nil
}

func dealias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}
