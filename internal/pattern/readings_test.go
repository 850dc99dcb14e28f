package pattern

import (
	"fmt"
	"slices"
	"testing"
)

func TestReadings(t *testing.T) {
	for path, want := range map[string][]string{
		"/":            {"/"},
		"/a/B/":        {"/a/B"},
		"//a//b":       {"/a/b"},
		"/a/../b":      {"/b", "/a/../b"},
		"/../../b":     {"/b", "/../../b"},
		"/a;x/b":       {"/a/b", "/a%3Bx/b"},
		"/a%2Fb%5Cc":   {"/a/b/c", "/a%2Fb%5Cc"},
		"/.well-known": {"/.well-known"},
	} {
		var got []string
		for _, r := range AppendReadings(nil, path) {
			got = append(got, r.Path)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s is read as %q, want %q", path, got, want)
		}
	}
}

func TestLooseRouter(t *testing.T) {
	var router LooseRouter[string]
	for _, text := range []string{"/", "/*", "/api/*", "/files/*", "/files", "/Docs/", "/docs", "/café", "POST /users/:id"} {
		m, err := ParseMatch(text)
		if err != nil {
			t.Fatal(err)
		}
		router.Add(m, text)
	}
	for path, want := range map[string]string{
		"/": "[/]", "/x": "[/*]", "/API": "[/api/*]", "/files": "[/files]", "/files/a": "[/files/*]",
		"/DOCS": "[/Docs/ /docs]", "/CAF%C3%89": "[/café]", "/Users/7": "[POST /users/:id]",
	} {
		if got := fmt.Sprint(router.Find("POST", path)); got != want {
			t.Errorf("%s finds %s, want %s", path, got, want)
		}
	}
}
