package message

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// KeyHeader carries a write's idempotency key.
const KeyHeader = "Idempotency-Key"

const maxKey = 255

// ErrBadKey is the error of a key that cannot be used.
var ErrBadKey = errors.New("the Idempotency-Key must be one value of 1 to 255 printable ASCII characters")

var unescape = strings.NewReplacer(`\"`, `"`, `\\`, `\`)

// Key returns r's idempotency key, without its quotes, or "" if it has none.
func Key(r *http.Request) (string, error) {
	values := r.Header[KeyHeader]
	if len(values) == 0 {
		return "", nil
	}
	key := strings.TrimSpace(values[0])
	if len(key) >= 2 && key[0] == '"' && key[len(key)-1] == '"' {
		key = unescape.Replace(key[1 : len(key)-1])
	}
	if len(values) > 1 || key == "" || len(key) > maxKey || strings.ContainsFunc(key, func(c rune) bool { return c < ' ' || c > '~' }) {
		return "", ErrBadKey
	}
	return key, nil
}

var (
	uuid = regexp.MustCompile(`(?i)[0-9a-f]{8}-[0-9a-f]{4}-([0-9a-f])[0-9a-f]{3}-([0-9a-f])[0-9a-f]{3}-[0-9a-f]{12}`)
	// oneCase matches hex, a ULID and base32.
	oneCase = regexp.MustCompile(`[0-9a-f]{24,}|[0-9A-Z]{24,}`)
	// anyCase matches base64, a nanoid and the like, but words too.
	anyCase = regexp.MustCompile(`[-_+/0-9A-Za-z]{20,}`)
)

// IsRandom reports whether key holds a UUID, or something that is as unlikely
// to occur to two clients. A key that is worked out from a name, as a UUID of
// version 3 or 5 is, or that is the SHA-256 of the body, is not random.
func IsRandom(key string, body []byte) bool {
	if m := uuid.FindStringSubmatch(key); m != nil {
		version, standard := m[1], strings.ContainsAny(m[2], "89abAB")
		if standard && strings.ContainsAny(version, "345") {
			return version == "4"
		}
		return isVaried(m[0])
	}
	if run := oneCase.FindString(key); isVaried(run) && strings.Trim(run, "0123456789") != "" {
		return len(run) != 2*sha256.Size || !strings.EqualFold(run, fmt.Sprintf("%x", sha256.Sum256(body)))
	}
	run := anyCase.FindString(key)
	return isVaried(run) && mixing(run) >= 0.4
}

// isVaried tells random text from a padded counter.
func isVaried(text string) bool {
	distinct := slices.Compact(slices.Sorted(slices.Values([]byte(text))))
	return len(distinct) >= 9 && !strings.Contains(text, "00000000")
}

// mixing tells random text from words. It scores 1 where the case changes and 2
// where a digit meets a letter, and divides by the length. Random base64 has
// about 0.8, and "dailyCheckIn20261230" has 0.3.
func mixing(text string) float64 {
	score := 0
	for i := 1; i < len(text); i++ {
		switch a, b := rune(text[i-1]), rune(text[i]); {
		case unicode.IsDigit(a) && unicode.IsLetter(b), unicode.IsLetter(a) && unicode.IsDigit(b):
			score += 2
		case unicode.IsLetter(a) && unicode.IsLetter(b) && unicode.IsUpper(a) != unicode.IsUpper(b):
			score++
		}
	}
	return float64(score) / float64(len(text))
}
