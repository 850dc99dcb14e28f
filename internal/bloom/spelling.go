package bloom

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// Handlers and databases take many spellings for one id: 042 and +42 for 42, a
// UUID in capitals or in braces, Café for cafe. We cannot know which, so the
// filter holds each id's key, which all its spellings share, and a request is
// looked up under every id that it could be read as. Two real ids may share a
// key. That only lets a request through to the handler, which is always safe.

// Key returns the form in which the filter holds id: its letters and digits, in
// lower case, without accents and without leading zeros. It is part of the stored
// format, so a change needs a new version in layoutFormat.
func Key(id string) string {
	if isInteger(id) {
		return strings.TrimLeft(id, "0")
	}
	id = strings.TrimPrefix(simplify(id), "urn:uuid:")
	if whole, fraction, _ := strings.Cut(id, "."); isInteger(whole) && isInteger(fraction) {
		id = whole + strings.TrimRight(fraction, "0")
	}
	return strings.TrimLeft(strings.Map(keepAlphanumeric, id), "0")
}

// Keys returns the keys of all the ids that a handler could take a request's id
// for. A plain number, UUID or slug has one, and nothing has more than six.
func Keys(id string) []string {
	keys := []string{Key(id)}
	if isInteger(id) && id[0] != '0' {
		return keys
	}
	also := func(reading string) {
		if key := Key(reading); !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	if decoded, err := url.PathUnescape(id); err == nil && decoded != id { // by a handler that decodes once more
		id = decoded
		also(id)
	}
	id = simplify(id)
	if end := strings.IndexAny(id, ".;"); end > 0 { // widget.json, widget;jsessionid=1
		also(id[:end])
	}
	if n, err := strconv.ParseInt(id, 0, 64); err == nil { // 0x2a, 052
		also(strconv.FormatInt(n, 10))
	}
	if n, err := strconv.ParseFloat(id, 64); err == nil && !isInteger(id) { // 4.2e1, 41.9
		also(strconv.FormatFloat(n, 'f', 0, 64))
	}
	// Rails, PHP, JavaScript's parseInt and MySQL read 42-blue-widget as 42.
	if number := leadingNumber.FindString(id); number != "" && !randomID.MatchString(id) {
		also(number)
	}
	return keys
}

var (
	leadingNumber = regexp.MustCompile(`^[+-]?[0-9]+`)
	// randomID matches UUIDs, ULIDs and hashes, which start with a digit only by chance.
	randomID = regexp.MustCompile(`^([0-9a-z]{16,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$`)
	// baseLetters are those that collations equate, and that Unicode does not decompose.
	baseLetters = strings.NewReplacer("ß", "ss", "æ", "ae", "œ", "oe", "ø", "o", "ł", "l", "đ", "d", "ð", "d", "ħ", "h")
)

// simplify removes case, accents and the space around id, and writes its digits as 0 to 9.
func simplify(id string) string {
	return strings.TrimSpace(baseLetters.Replace(strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Mn, r):
			return -1
		case unicode.IsDigit(r):
			return '0' + digitValue(r)
		}
		return unicode.ToLower(unicode.ToUpper(r)) // through upper case, so that ς is σ and ı is i
	}, norm.NFKD.String(id))))
}

// digitValue relies on Unicode keeping each script's ten digits together, from zero up.
func digitValue(digit rune) rune {
	zero := digit
	for unicode.IsDigit(zero - 1) {
		zero--
	}
	return (digit - zero) % 10
}

func keepAlphanumeric(r rune) rune {
	if unicode.IsLetter(r) || unicode.IsDigit(r) {
		return r
	}
	return -1
}

func isInteger(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}
