package rfc9111

import "strings"

// Accepts reports whether a request with these Accept-Encoding lines can take
// a body in coding, which is "" for none (RFC 9110, 12.5.3). A request without
// the header takes only that, as such clients expect.
func Accepts(lines []string, coding string) bool {
	if coding != "" && len(lines) > 0 { // the usual case, without parsing
		if rest, ok := strings.CutPrefix(lines[0], coding); ok && (rest == "" || rest[0] == ',') {
			return true
		}
	}
	accepted := coding == ""
	if accepted {
		coding = "identity"
	}
	for member := range Members(lines) {
		name, weight, _ := strings.Cut(member, ";")
		switch name = strings.TrimSpace(name); {
		case strings.EqualFold(name, coding):
			return !isZeroWeight(weight)
		case name == "*":
			accepted = !isZeroWeight(weight)
		}
	}
	return accepted
}

func isZeroWeight(parameter string) bool {
	_, value, found := strings.Cut(parameter, "=")
	return found && strings.Trim(value, "0. \t") == ""
}

// AcceptsCompression reports whether the lines name any coding but identity.
func AcceptsCompression(lines []string) bool {
	for member := range Members(lines) {
		name, weight, _ := strings.Cut(member, ";")
		if !strings.EqualFold(strings.TrimSpace(name), "identity") && !isZeroWeight(weight) {
			return true
		}
	}
	return false
}
