package gateway_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestPackagesStandAlone(t *testing.T) {
	t.Parallel()
	const module = "github.com/snowshed/snowshed/"
	stages := []string{"limiter", "queue", "breaker", "responsecache"}
	for _, name := range append(stages, "gateway") {
		forbidden := []string{"github.com/labstack/", "github.com/prometheus/"}
		if slices.Contains(stages, name) {
			forbidden = append(forbidden, module+"gateway")
			for _, other := range stages {
				if other != name {
					forbidden = append(forbidden, module+other)
				}
			}
		}
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+name).Output()
		must(t, err)
		for dep := range strings.FieldsSeq(string(deps)) {
			if slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s depends on %s", name, dep)
			}
		}
	}
}
