package rfc9111

import (
	"net/http"
	"regexp"
	"strings"
)

// The grammar of a Dictionary's member (RFC 8941, 3.2).
const (
	sfKey        = `[a-z*][a-z0-9_.*-]*`
	sfItem       = `(?:-?\d{1,12}\.\d{1,3}|-?\d{1,15}|"(?:[^"\\]|\\["\\])*"|[A-Za-z*][\w!#$%&'*+.^|~:/` + "`" + `-]*|:[A-Za-z0-9+/=]*:|\?[01])`
	sfParameters = `(?:; *` + sfKey + `(?:=` + sfItem + `)?)*`
	sfList       = `\( *(?:` + sfItem + sfParameters + ` *)*\)`
)

var dictionaryMember = regexp.MustCompile(`^(` + sfKey + `)(?:=(` + sfItem + `|` + sfList + `))?` + sfParameters + `$`)

// ParseTargeted reads CDN-Cache-Control (RFC 9213), which replaces both
// Cache-Control and Expires. It reports false if that is empty or not valid.
func ParseTargeted(h http.Header) (d Directives, ok bool) {
	values := map[string]string{} // the last of a name counts
	for member := range Members(h["Cdn-Cache-Control"]) {
		parts := dictionaryMember.FindStringSubmatch(member)
		if parts == nil {
			return d, false
		}
		values[parts[1]] = parts[2]
	}
	var lines []string
	for name, value := range values {
		if value == "?0" {
			continue
		}
		if strings.Trim(value, "0123456789") != "" { // only an integer is a number of seconds
			value = ""
		}
		lines = append(lines, name+"="+value)
	}
	d = ParseDirectives(http.Header{"Cache-Control": lines})
	d.Targeted = true
	return d, len(values) > 0
}
