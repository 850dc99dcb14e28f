package message

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"mime/multipart"
	"reflect"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/gateway/internal/client"
)

func TestWhoSentAWrite(t *testing.T) {
	proxies, _ := client.NewProxies([]string{"10.0.0.0/8"}, "", nil)
	// Besides headers, a request has a Peer, a Certificate and an Identity.
	sender := func(header string) Sender {
		r := post("")
		for line := range strings.SplitSeq(header, "|") {
			switch name, value, _ := strings.Cut(line, ": "); name {
			case "":
			case "Peer":
				r.RemoteAddr = value + ":1"
			case "Certificate":
				r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(value)}}}
			case "Identity":
				r = r.WithContext(client.WithIdentity(r.Context(), client.Identity{ID: value}))
			default:
				r.Header.Add(name, value)
			}
		}
		return Credentials{Headers: []string{"X-Listed"}}.Sender(&client.Request{HTTP: r, Proxies: proxies})
	}
	for want, cases := range map[string][][3]string{ // what both have, and what each has besides
		"the same": {
			{"", "User-Agent: a|X-Request-Id: 1", "User-Agent: b|X-Request-Id: 2"},
			{"", "X-Attempt: 1|X-Timestamp: 1|X-Ms-Client-Request-Id: 1", "X-Attempt: 2"},
			{"X-Auth-Token: a", "Peer: 192.0.2.8", "Peer: 192.0.2.9"},
			{"Certificate: a", "Peer: 192.0.2.8", "Peer: 192.0.2.9"},
			{"Authorization: a", "Cookie: _ga=1|X-Signature: 1", "Cookie: _ga_X1=2|X-Signature: 2"},
			{"Cookie: sid=a", "Cookie: _ga=1|X-Csrf-Token: 1", "X-Csrf-Token: 2"},
			{"Identity: a", "Authorization: old", "Authorization: new|Cookie: a=1"},
		},
		"another": {
			{"", "Peer: 192.0.2.8", "Peer: 192.0.2.9"},
			{"", "X-Auth-Token: a", "X-Auth-Token: b"},
			{"", "Api-Key: a", ""},
			{"", "X-Listed: a", "X-Listed: b"},
			{"", "Certificate: a", "Certificate: b"},
			{"", "Cookie: cart=a", "Cookie: cart=b"},
			{"", "X-Tenant: a", "X-Tenant: b"},
			{"X-Tenant: a", "Peer: 192.0.2.8", "Peer: 192.0.2.9"},
			{"Identity: a", "X-Org-Id: 1", "X-Org-Id: 2"},
			{"Authorization: shared", "Cookie: session=a", "Cookie: session=b"},
			{"Peer: 10.0.0.1|Certificate: proxy", "X-Forwarded-For: 192.0.2.8", "X-Forwarded-For: 192.0.2.9"},
		},
		"unsure": {
			{"", "X-Flavor: a", "X-Flavor: b"},
			{"", "X-Signature: a", "X-Signature: b"},
			{"Authorization: shared", "X-On-Behalf-Of: a", ""},
			{"Authorization: shared", "Cookie: cart=a", "Cookie: cart=b"},
			{"Peer: 10.0.0.1|X-Forwarded-For: 192.0.2.8", "Certificate: a", "Certificate: b"},
		},
	} {
		for _, c := range cases {
			got, one, other := "the same", sender(c[0]+"|"+c[1]), sender(c[0]+"|"+c[2])
			if one.Caller != other.Caller {
				got = "another"
			} else if one.Unsure != other.Unsure {
				got = "unsure"
			}
			if got != want {
				t.Errorf("%q: the caller is %s, want %s", c, got, want)
			}
		}
	}
}

func TestWhichKeysAreRandom(t *testing.T) {
	body := []byte(`{"post":1}`)
	for want, keys := range map[bool][]string{
		true: {
			"8e03978e-40d5-43e8-bc93-6894a57f9324", "order:8E03978E-40D5-43E8-BC93-6894A57F9324", "019b6f3a-7c1e-7d42-9a0b-5e6f7a8b9c0d",
			"8e03978e40d543e8bc936894a57f9324", "01ARZ3NDEKTSV4RRFFQ69G5FAV", "V1StGXR8_Z5jdHi6B-myT", "tz4a98xxat96iws9zmbrgj3a",
		},
		false: {
			"1", "order-17", "1798218661123456", "179821866112345678901234567", "checkout-2026-12-30-cart-42", "dailyCheckInForToday20261230",
			"00000000-0000-0000-0000-000000000001", "2ed6657d-e927-568b-95e1-2665a8aea6a2", strings.Repeat("ab", 20),
			"000000000000000000000123456789ab", "the-quick-brown-fox-jumps-over", fmt.Sprintf("%x", sha256.Sum256(body)),
		},
	} {
		for _, key := range keys {
			if IsRandom(key, body) != want {
				t.Errorf("%q is random: %t", key, !want)
			}
		}
	}

	source := rand.NewChaCha8([32]byte{})
	for name, encode := range map[string]func([]byte) string{
		"hex": hex.EncodeToString, "base32": base32.StdEncoding.EncodeToString, "base64": base64.RawURLEncoding.EncodeToString,
	} {
		missed, raw := 0, make([]byte, 16)
		for range 2000 {
			_, _ = source.Read(raw)
			if !IsRandom(encode(raw), nil) {
				missed++
			}
		}
		if missed > 0 && name != "base64" || missed > 60 { // some base64 reads like words
			t.Errorf("%s: %d of 2000 are not taken for random", name, missed)
		}
	}
}

func TestFieldsMayComeInAnyOrder(t *testing.T) {
	const form, jsonType = "application/x-www-form-urlencoded", "application/json"
	parts := func(fields ...string) string {
		var body bytes.Buffer
		w := multipart.NewWriter(&body)
		_ = w.SetBoundary("edge")
		for _, field := range fields {
			_ = w.WriteField(field[:1], field[1:])
		}
		_ = w.Close()
		return body.String()
	}
	for _, c := range []struct {
		contentType, one, other string
		same                    bool
	}{
		{jsonType, `{"a":1,"b":{"c":"}\"","d":[]}}`, ` { "b": {"d": [ ], "c": "}\""}, "a": 1 }`, true},
		{jsonType, `[1,2]`, `[2,1]`, false},
		{jsonType, `[1,23]`, `[12,3]`, false},
		{jsonType, `{"a":1,"a":2}`, `{"a":2,"a":1}`, false},
		{jsonType, `{"a":9007199254740993}`, `{"a":9007199254740992}`, false},
		{jsonType, `{"a":"x y"}`, `{"a":"xy"}`, false},
		{jsonType, `{"a":1,"b":2`, `{"b":2,"a":1`, false},
		{form, "a=1&b=2&a=3", "b=2&a=1&a=3", true},
		{form, "a=1&a=3", "a=3&a=1", false},
		{"text/plain", "a=1&b=2", "b=2&a=1", false},
		{"multipart/form-data; boundary=edge", parts("a1", "b2"), parts("b2", "a1"), true},
		{"multipart/form-data; boundary=edge", parts("a1", "a2"), parts("a2", "a1"), false},
	} {
		r := post("", "Content-Type", c.contentType)
		if same := UnorderedFingerprint(r, Body{Bytes: []byte(c.one)}) == UnorderedFingerprint(r, Body{Bytes: []byte(c.other)}); same != c.same {
			t.Errorf("%q and %q are the same: %t", c.one, c.other, same)
		}
	}
	one, other := post(""), post("")
	one.URL.RawQuery, other.URL.RawQuery = "a=1&b=2", "b=2&a=1"
	if UnorderedFingerprint(one, Body{}) != UnorderedFingerprint(other, Body{}) {
		t.Error("the order of a query counts")
	}
}

// Bodies with one fingerprint decode to one value.
func FuzzJSONFingerprint(f *testing.F) {
	f.Add(`{"a":[1,{"b":null}],"c":"\\"}`, `{"c":"\\", "a":[1,{"b":null}]}`)
	f.Add(`1`, `"1"`)
	f.Fuzz(func(t *testing.T, one, other string) {
		var a, b any
		r := post("")
		same := UnorderedFingerprint(r, Body{Bytes: []byte(one)}) == UnorderedFingerprint(r, Body{Bytes: []byte(other)})
		if same && json.Unmarshal([]byte(one), &a) == nil && json.Unmarshal([]byte(other), &b) == nil && !reflect.DeepEqual(a, b) {
			t.Errorf("%q and %q are the same", one, other)
		}
	})
}
