package yamlconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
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
	data = shieldVariables(versionDirective.ReplaceAll(data, []byte("${1}#")))
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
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

// versionDirective is made a comment, since the parser accepts only "%YAML 1.1".
var versionDirective = regexp.MustCompile(`\A(\x{FEFF}?(?:[ \t]*(?:#[^\r\n]*)?[\r\n])*)%(?:YAML[ \t]+1\.[0-9])`)

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func syntaxProblem(err error, data []byte) *Problem {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &Problem{Line: 1, Message: "not valid YAML: " + err.Error()}
	}
	line, message := e.Mark.Line, e.Message
	if line == 0 {
		line = 1 + bytes.Count(data[:min(e.Mark.Index, len(data))], []byte("\n"))
	}
	// What is left open is noticed only on a later line.
	if e.ContextMark.Line > 0 && e.ContextMark.Line < line && leftOpen.MatchString(e.ContextMsg) {
		message += fmt.Sprintf(" on line %d, %s that starts here", line, e.ContextMsg)
		line = e.ContextMark.Line
	}
	hint := "check the indentation, and put values that hold any of {}[],:#* in quotes"
	switch {
	case strings.HasPrefix(message, "unknown anchor"):
		// The name is left out, since it may be a password that starts with "*".
		message, hint = "an alias has no anchor above it", `put a value that starts with "*" in quotes`
	case strings.Contains(message, "UTF-8"):
		hint = "save the file as UTF-8"
	case bytes.HasPrefix(data, []byte("```")):
		hint = "remove the Markdown fence around it"
	case bytes.Contains(data, []byte("\u00a0")):
		hint = "the file holds no-break spaces (U+00A0), which YAML does not take for spaces"
	case strings.Contains(message, "tab") || strings.Contains(message, "cannot start any token"):
		hint = "indent with spaces, not tabs, and put a value that starts with a symbol in quotes"
	}
	return &Problem{Line: line, Message: "not valid YAML: " + message + "; " + hint}
}

var leftOpen = regexp.MustCompile(`flow|quoted|simple key`)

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
