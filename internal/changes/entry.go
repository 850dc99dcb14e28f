package changes

import (
	"fmt"
	"strings"
)

// Change is what a batch of entries asks for, without repeats.
type Change struct {
	// Invalidate holds the values of "tag" fields, and Expire those of "expire" fields.
	Invalidate, Expire []string
	// Created holds the values of "created:FILTER" fields, by filter.
	Created map[string][]string
}

// fault names a field that means nothing to us.
type fault struct {
	entry any
	field string
}

// parse combines entries of the form [id, [name, value, ...]]. It keeps the
// sound fields of a malformed entry: to drop an invalidation for its
// neighbour's fault would leave a wrong page cached.
func parse(entries []any) (c Change, ids []any, malformed []fault) {
	c.Created = map[string][]string{}
	seen := map[[2]string]bool{}
	for _, item := range entries {
		entry, _ := item.([]any)
		if len(entry) != 2 { // it was deleted while pending
			continue
		}
		ids = append(ids, entry[0])
		fields, _ := entry[1].([]any)
		for ; len(fields) >= 2; fields = fields[2:] {
			name, _ := fields[0].(string)
			value, _ := fields[1].(string)
			filter, created := strings.CutPrefix(name, "created:")
			switch {
			case seen[[2]string{name, value}]:
			case value != "" && name == "tag":
				c.Invalidate = append(c.Invalidate, value)
			case value != "" && name == "expire":
				c.Expire = append(c.Expire, value)
			case value != "" && created && filter != "":
				c.Created[filter] = append(c.Created[filter], value)
			default:
				malformed = append(malformed, fault{entry[0], fmt.Sprintf("%.64s", name)})
			}
			seen[[2]string{name, value}] = true
		}
	}
	return c, ids, malformed
}
