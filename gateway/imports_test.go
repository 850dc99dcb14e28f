package gateway_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/snowshed/snowshed/"

func listPackages(t *testing.T, args ...string) []string {
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	must(t, err)
	return strings.Fields(string(out))
}

func TestStagesKnowNothingOfOneAnother(t *testing.T) {
	t.Parallel()
	const internal = module + "gateway/internal/"
	leaves := []string{internal + "client", internal + "histogram", internal + "message", internal + "nesting"}
	joiners := []string{internal + "chain", internal + "echoroute", internal + "echotest"}
	for _, stage := range listPackages(t, internal+"...") {
		if slices.Contains(joiners, stage) {
			continue
		}
		for _, dep := range listPackages(t, "-deps", stage) {
			if strings.HasPrefix(dep, module+"gateway") && dep != stage && !slices.Contains(leaves, dep) {
				t.Errorf("%s depends on %s", stage, dep)
			}
		}
	}
	if slices.Contains(listPackages(t, "-f", `{{join .Imports " "}}`, internal+"admit"), "net/http") {
		t.Error("admit imports net/http")
	}
}

func TestPackagesStandAlone(t *testing.T) {
	t.Parallel()
	stages := []string{"limiter", "queue", "breaker", "responsecache", "writebehind", "room"}
	for _, name := range append(stages, "gateway") {
		forbidden := []string{"github.com/labstack/", "github.com/prometheus/", "github.com/go-jose/"}
		if slices.Contains(stages, name) {
			forbidden = append(forbidden, module+"gateway")
			for _, other := range stages {
				if other != name {
					forbidden = append(forbidden, module+other)
				}
			}
		}
		for _, dep := range listPackages(t, "-deps", module+name) {
			if slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s depends on %s", name, dep)
			}
		}
	}
}
