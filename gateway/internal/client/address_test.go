package client

import "testing"

func TestEverySpellingOfAnAddressHasOneKey(t *testing.T) {
	for want, spellings := range map[string][]string{
		"192.0.2.1":     {"192.0.2.1", "192.0.2.1:80", "::ffff:192.0.2.1", "[::ffff:192.0.2.1]:80", "[192.0.2.1]"},
		"2001:db8::/64": {"2001:db8::1", "2001:DB8:0::2", "[2001:db8::1]", "[2001:db8::1]:443", "[2001:db8::1%eth0]:443"},
		noAddress:       {"", "@", ":", ":80", "[]:80", "[", "example.com:80", "192.0.2", "192.0.2.01", "192.0.2.1:80:80", "unknown"},
	} {
		for _, text := range spellings {
			if got := parseHop(text).key(); got != want {
				t.Errorf("%q has the key %q, want %q", text, got, want)
			}
		}
	}
}
