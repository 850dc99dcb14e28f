package yamlconfig

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

var (
	wellFormedVariable = regexp.MustCompile(`\$\{([A-Za-z_]\w*(?::-[^{}\n]*)?)\}`)
	variableOrEscape   = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	quotedText         = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	unshield           = strings.NewReplacer("\uE000", "{", "\uE001", "}")
)

// shieldVariables swaps the braces of ${VAR} for private-use characters, so
// that an unquoted variable inside {...} or [...] is not taken for YAML.
func shieldVariables(data []byte) []byte {
	return wellFormedVariable.ReplaceAll(data, []byte("$$\uE000${1}\uE001"))
}

// written returns a scalar as it stands in the file.
func written(value string) string {
	if !strings.Contains(value, "$\uE000") {
		return value
	}
	return unshield.Replace(value)
}

// expand replaces ${VAR} and ${VAR:-default}, and turns $${ into ${. What a
// variable holds is never read again, as YAML or as variables.
func expand(text string) (string, []error) {
	if !strings.Contains(text, "${") {
		return text, nil
	}
	var errs []error
	return variableOrEscape.ReplaceAllStringFunc(text, func(reference string) string {
		if reference == "$${" {
			return "${"
		}
		parts := wellFormedVariable.FindStringSubmatch(reference)
		if parts == nil || parts[0] != reference {
			errs = append(errs, errors.New("${ must start a variable, as in ${NAME}; write $${ for the text itself"))
			return ""
		}
		name, fallback, hasFallback := strings.Cut(parts[1], ":-")
		value, set := os.LookupEnv(name)
		if value == "" && hasFallback {
			return fallback
		}
		if !set {
			errs = append(errs, fmt.Errorf("the environment variable %s is not set; set it, or write $${ for the text itself", Clip(name)))
		}
		return value
	}), errs
}

// An expansion is a value that came at least partly from the environment.
type expansion struct{ written, value string }

// hide takes the value, which may be a secret, out of a message that quotes it or a part of it.
func (e expansion) hide(message string) string {
	value := strings.ToLower(strings.TrimSpace(e.value))
	return quotedText.ReplaceAllStringFunc(message, func(quoted string) string {
		text, _ := strconv.Unquote(quoted)
		text = strings.ToLower(strings.TrimSpace(strings.TrimSuffix(text, "…")))
		if text == value || len(text) > 3 && strings.Contains(value, text) {
			return strconv.Quote(Clip(e.written))
		}
		return quoted
	})
}
