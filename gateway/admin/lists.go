package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxNames is how many routes are named in one sentence.
const maxNames = 5

func project[From, To any](all []From, pick func(From) To) []To {
	picked := make([]To, len(all))
	for i, one := range all {
		picked[i] = pick(one)
	}
	return picked
}

func firstOf[T any](all []T, n int) []T { return all[:min(n, len(all))] }

func lastOf[T any](all []T, n int) []T { return all[max(0, len(all)-n):] }

// orEmpty makes JSON say [] and not null.
func orEmpty[T any](all []T) []T {
	if all == nil {
		return []T{}
	}
	return all
}

func addTo[K comparable, N uint64 | float32](sums, more map[K]N) {
	for key, n := range more {
		sums[key] += n
	}
}

func list(names []string) string {
	if len(names) > maxNames {
		return strings.Join(names[:maxNames], ", ") + " and others"
	}
	return strings.Join(names, ", ")
}

func sentences(parts ...string) string { return strings.TrimSpace(strings.Join(parts, " ")) }

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// percent never rounds "nearly all" up to 100%, nor "a few" down to 0%.
func percent(share float32) string {
	if share > 0.9999 {
		return "100%"
	}
	return fmt.Sprintf("%.0f%%", min(max(100*share, 1), 99))
}

// heaviest returns the n names with the largest weights, largest first.
func heaviest(weights map[string]float32, n int) []string {
	return firstOf(slices.SortedFunc(maps.Keys(weights), func(a, b string) int {
		return cmp.Or(cmp.Compare(weights[b], weights[a]), cmp.Compare(a, b))
	}), n)
}
