package charge

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/snowshed/snowshed/internal/httpx"
)

// The fields of draft-ietf-httpapi-ratelimit-headers-10, as net/http spells them.
const (
	policyField = "Ratelimit-Policy"
	stateField  = "Ratelimit"
)

// SetFields writes the RateLimit and RateLimit-Policy fields, for this mount and the earlier ones.
func (rc *Receipt) SetFields(h http.Header) {
	if rc.earlier == nil && len(rc.tokens) == 1 && rc.refusal != exempt { // the usual case needs no lists
		t := &rc.tokens[0]
		var room [64]byte
		rc.state = string(t.appendState(room[:0], t.tier.label))
		h[policyField], h[stateField] = t.tier.policy, []string{rc.state}
		return
	}
	var tokenRoom [8]*token
	tokens := tokenRoom[:0]
	if rc.refusal > 0 {
		tokens = append(tokens, &rc.tokens[rc.refusal-1]) // first, for clients that read only one
	}
	rc.each(rc.set, func(t *token) { tokens = append(tokens, t) })
	if len(tokens) == 0 {
		return
	}
	if rc.refusal == exempt {
		delete(h, policyField)
		delete(h, stateField)
		return
	}

	var labelRoom [8]string
	labels, policy, state := labelRoom[:0], make([]byte, 0, 256), make([]byte, 0, 256)
	for i, t := range tokens {
		label := t.tier.label
		for n := 2; slices.Contains(labels, label); n++ { // as when nested routes each have an "ip"
			label = strconv.Quote(t.limit.Label + "-" + strconv.Itoa(n))
		}
		if labels = append(labels, label); i > 0 {
			policy, state = append(policy, ", "...), append(state, ", "...)
		}
		policy, state = append(append(policy, label...), t.tier.terms...), t.appendState(state, label)
	}
	rc.state = string(state)
	h[policyField], h[stateField] = []string{string(policy)}, []string{rc.state}
}

func (t *token) appendState(to []byte, label string) []byte {
	to = strconv.AppendInt(append(append(to, label...), ";r="...), int64(t.Remaining), 10)
	if t.limit.Concurrency > 0 {
		return to
	}
	return strconv.AppendInt(append(to, ";t="...), httpx.WholeSeconds(t.Reset), 10)
}

// DropClashes removes, from the fields that a backend has added to ours, the policies that have one of our names.
func (rc *Receipt) DropClashes(h http.Header) {
	if rc.state == "" {
		return
	}
	for _, field := range []string{policyField, stateField} {
		lines := h[field]
		if len(lines) < 2 {
			continue
		}
		ours := listItems(rc.state)
		theirs := slices.DeleteFunc(listItems(strings.Join(lines[1:], ",")), func(item string) bool {
			return slices.ContainsFunc(ours, func(own string) bool { return itemName(own) == itemName(item) })
		})
		h[field] = lines[:1:1]
		if len(theirs) > 0 {
			h[field] = append(h[field], strings.Join(theirs, ", "))
		}
	}
}

func listItems(line string) (items []string) {
	for line != "" {
		end := indexUnquoted(line, ',')
		if item := strings.TrimSpace(line[:end]); item != "" {
			items = append(items, item)
		}
		line = line[min(end+1, len(line)):]
	}
	return items
}

func itemName(item string) string { return strings.Trim(item[:indexUnquoted(item, ';')], `"`) }

// indexUnquoted returns len(text) if there is no such byte outside quotes.
func indexUnquoted(text string, wanted byte) int {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case c == wanted && !quoted:
			return i
		}
	}
	return len(text)
}
