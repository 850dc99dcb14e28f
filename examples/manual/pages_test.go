package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/gateway"
)

const (
	root           = "../.."
	gettingStarted = root + "/docs/getting-started.md"
	recipes        = root + "/docs/recipes.md"
)

var (
	fenced      = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	inlineCode  = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	indentation = regexp.MustCompile(`(?m)^\t+`)
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return paths
}

// blocks returns the text's code blocks in one language.
func blocks(text, language string) (found []string) {
	for _, block := range fenced.FindAllStringSubmatch(text, -1) {
		if block[1] == language {
			found = append(found, block[2])
		}
	}
	return found
}

// parse loads a config from the docs, with the variables that they use.
func parse(t *testing.T, yaml string) gateway.Config {
	t.Helper()
	for _, name := range []string{"SNOWSHED_SECRET", "ADMIN_TOKEN", "REDIS_PASSWORD", "SENTINEL_PASSWORD"} {
		t.Setenv(name, strings.Repeat("s", 32))
	}
	cfg, err := gateway.ParseConfig([]byte(yaml))
	if err != nil {
		t.Fatalf("%v, in\n%s", err, yaml)
	}
	return cfg
}

// The guides' code is this package's, so it compiles and the other tests run it.
func TestGuidesShowThisCode(t *testing.T) {
	var source string
	for _, path := range glob(t, "*.go") {
		source += indentation.ReplaceAllString(read(t, path), "")
	}
	for _, page := range []string{gettingStarted, recipes} {
		code := blocks(read(t, page), "go")
		if len(code) == 0 {
			t.Errorf("%s has no Go code", page)
		}
		for _, block := range code {
			if !strings.Contains(source, indentation.ReplaceAllString(block, "")) {
				t.Errorf("%s has code that this package lacks:\n%s", page, block)
			}
		}
	}
	if !slices.Contains(blocks(read(t, gettingStarted), "yaml"), read(t, "gateway.yaml")) {
		t.Errorf("%s does not show gateway.yaml", gettingStarted)
	}
}

func TestConfigsLoad(t *testing.T) {
	for _, page := range glob(t, root+"/docs/*.md") {
		t.Run(filepath.Base(page), func(t *testing.T) {
			for _, block := range blocks(read(t, page), "yaml") {
				parse(t, block)
			}
		})
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(text string) (names []string) {
	for _, h := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range append(glob(t, root+"/docs/*.md"), root+"/README.md") {
		prose := inlineCode.ReplaceAllString(fenced.ReplaceAllString(read(t, page), ""), "")
		for _, found := range link.FindAllStringSubmatch(prose, -1) {
			if strings.Contains(found[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(found[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: no such file", page, found[1])
			} else if anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s links to %s: no such heading", page, found[1])
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read(t, root+"/README.md")
	for _, page := range glob(t, root+"/docs/*.md") {
		if name := filepath.Base(page); !strings.Contains(readme, "(docs/"+name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
}
