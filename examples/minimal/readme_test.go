package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// The README's code is this program's, so it compiles and its tests cover it.
func TestReadmeShowsThisProgram(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	_, code, _ := strings.Cut(read("main.go"), "// README start\n")
	code, _, _ = strings.Cut(code, "\t// README end")
	want := map[string]string{
		"go":   regexp.MustCompile(`(?m)^\t`).ReplaceAllString(code, ""),
		"yaml": read("gateway.yaml"),
	}

	blocks := regexp.MustCompile("(?s)```(go|yaml)\n(.*?)```").FindAllStringSubmatch(read("../../README.md"), -1)
	if len(blocks) != len(want) {
		t.Fatalf("the README has %d blocks of Go and YAML, want %d", len(blocks), len(want))
	}
	for _, block := range blocks {
		if language, got := block[1], block[2]; got != want[language] {
			t.Errorf("the README's %s is\n%s\nwant\n%s", language, got, want[language])
		}
	}
}
