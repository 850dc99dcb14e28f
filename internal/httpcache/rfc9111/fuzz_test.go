package rfc9111

import (
	"net/http"
	"slices"
	"testing"
	"time"
)

func FuzzFreshness(f *testing.F) {
	f.Add(`max-age="60", a="b\",c"`, "Sun, 02 Jan 2000 00:00:00 GMT", "Sat Jan  1 00:00:00 2000", "5, 6")
	f.Add(`a="open\`, "Fri, 31 Dec 9999 00:00:00 GMT", "Mon, 01 Jan 0001 00:00:00 GMT", "99999999999999999999")
	f.Fuzz(func(t *testing.T, directives, expires, date, age string) {
		h := http.Header{"Cache-Control": {directives}, "Expires": {expires}, "Date": {date}, "Age": {age}}
		now := time.Unix(1e9, 0)
		lifetime, _ := Lifetime(h, ParseDirectives(h), now)
		for _, d := range []time.Duration{lifetime, InitialAge(h, now, now)} {
			if d < 0 || d > maxSeconds*time.Second {
				t.Errorf("%v is out of range", d)
			}
		}
		if h.Set("Cache-Control", directives+", no-store"); Storable(200, h, ParseDirectives(h)) {
			t.Errorf("%q hid a no-store", directives)
		}
	})
}

func FuzzVary(f *testing.F) {
	f.Add("accept-language, ,A", "en, DE")
	f.Add(`"a,b`, `"\`)
	f.Fuzz(func(t *testing.T, vary, value string) {
		names := VaryNames(http.Header{"Vary": {vary, "x-key"}})
		if !slices.IsSorted(names) || VariantOf(http.Header{"X-Key": {value}}, names) == VariantOf(nil, names) {
			t.Errorf("under %q, %q is taken for no value", names, value)
		}
		if Storable(200, http.Header{"Vary": {vary + ", *"}}, Directives{}) {
			t.Errorf("%q hid a *", vary)
		}
	})
}
