package identify

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/message"
)

// maxField bounds what is kept of one identity.
const maxField = 1024

// Fields name where the parts of an identity are: headers, or paths in JSON such as user.name.
type Fields struct{ ID, Plan, Priority string }

func (f Fields) read(value func(name string) string) (who client.Identity) {
	get := func(name string) string {
		if name == "" {
			return ""
		}
		if text := value(name); len(text) <= maxField {
			return text
		}
		return ""
	}
	who.ID, who.Plan = get(f.ID), get(f.Plan)
	if priority := get(f.Priority); priority != "" {
		_ = who.Priority.UnmarshalText([]byte(priority)) // an unknown word leaves it normal
	}
	return who
}

func (f Fields) inJSON(data []byte) client.Identity {
	return f.read(func(path string) string { return jsonField(data, path) })
}

// jsonField returns the string or the number at a path, or "". A name may have
// dots of its own, as a token's claim "https://example.com/plan" has.
func jsonField(data []byte, path string) string {
	var object map[string]json.RawMessage
	if json.Unmarshal(data, &object) != nil {
		return ""
	}
	value, found := object[path]
	if first, rest, nested := strings.Cut(path, "."); !found && nested {
		return jsonField(object[first], rest)
	}
	var text string
	var number json.Number
	if json.Unmarshal(value, &text) != nil && json.Unmarshal(value, &number) == nil {
		return number.String()
	}
	return text
}

// MaxAnswer bounds the body of an answer to a lookup.
const MaxAnswer = 1 << 20

// ErrNoIdentity marks an answer that names nobody though it is no refusal, as a wrong path or field would give.
var ErrNoIdentity = errors.New("the answer names no user")

// guestIDs are what applications answer for a caller who has not logged in.
var guestIDs = []string{"", "0", "-1"}

// InAnswer reads the application's answer to a lookup, as Lookup.Run returns it.
func (f Fields) InAnswer(a message.Answer) (client.Identity, error) {
	switch status := a.Status; {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return client.Identity{}, fmt.Errorf("the lookup got status %d", status)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status/100 == 3: // a redirect leads to a login page
		return client.Identity{}, nil
	}
	if who := f.inJSON(a.Body); a.Status/100 == 2 && !slices.Contains(guestIDs, who.ID) {
		return who, nil
	}
	return client.Identity{}, fmt.Errorf("%w: status %d, and no JSON field %q", ErrNoIdentity, a.Status, f.ID)
}
