package changes

import "strings"

const maxLoggedField = 64

// Change is what a batch of entries asks for, without repeats.
type Change struct {
	// Invalidate holds the values of "tag" fields.
	Invalidate []string
	// Expire holds the values of "expire" fields.
	Expire []string
	// Created holds the values of "created:FILTER" fields, by filter.
	Created map[string][]string
}

func (c Change) empty() bool {
	return len(c.Invalidate)+len(c.Expire)+len(c.Created) == 0
}

type entry struct {
	id     string
	fields []field // none if the entry was deleted while pending
}

type field struct{ name, value string }

// fault names a field that means nothing to us.
type fault struct{ entry, field string }

// combine keeps the sound fields of a malformed entry: to drop an
// invalidation for its neighbour's fault would leave a wrong page cached.
func combine(entries []entry) (change Change, faults []fault) {
	seen := map[field]bool{}
	for _, e := range entries {
		for _, f := range e.fields {
			if seen[f] {
				continue
			}
			if change.add(f) {
				seen[f] = true
			} else {
				faults = append(faults, fault{e.id, f.name[:min(len(f.name), maxLoggedField)]})
			}
		}
	}
	return change, faults
}

func (c *Change) add(f field) (understood bool) {
	filter, created := strings.CutPrefix(f.name, "created:")
	switch {
	case f.value == "":
		return false
	case f.name == "tag":
		c.Invalidate = append(c.Invalidate, f.value)
	case f.name == "expire":
		c.Expire = append(c.Expire, f.value)
	case created && filter != "":
		if c.Created == nil {
			c.Created = map[string][]string{}
		}
		c.Created[filter] = append(c.Created[filter], f.value)
	default:
		return false
	}
	return true
}

// parseEntries reads a reply of the form [[id, [name, value, ...]], ...].
func parseEntries(reply []any) []entry {
	entries := make([]entry, 0, len(reply))
	for _, item := range reply {
		pair, _ := item.([]any)
		if len(pair) == 0 {
			continue
		}
		var e entry
		e.id, _ = pair[0].(string)
		flat, _ := pair[len(pair)-1].([]any)
		for i := 0; i+1 < len(flat); i += 2 {
			name, _ := flat[i].(string)
			value, _ := flat[i+1].(string)
			e.fields = append(e.fields, field{name, value})
		}
		entries = append(entries, e)
	}
	return entries
}
