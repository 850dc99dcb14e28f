package jwtauth_test

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
	"github.com/snowshed/snowshed/gateway/jwtauth"
)

type claims = map[string]any

// issuer serves its key set in memory, so that tests can run in fake time.
type issuer struct {
	keys    atomic.Pointer[jose.JSONWebKey]
	down    atomic.Bool
	fetches atomic.Int32
}

func (i *issuer) rotate(id string) jose.JSONWebKey {
	_, private, _ := ed25519.GenerateKey(nil) // it cannot fail
	key := jose.JSONWebKey{Key: private, KeyID: id}
	i.keys.Store(&key)
	return key
}

func (i *issuer) RoundTrip(*http.Request) (*http.Response, error) {
	i.fetches.Add(1)
	w := httptest.NewRecorder()
	if i.down.Load() {
		w.WriteHeader(http.StatusBadGateway)
		return w.Result(), nil
	}
	err := json.NewEncoder(w).Encode(claims{"keys": []any{claims{"kty": "future"}, i.keys.Load().Public()}})
	return w.Result(), err
}

func sign(t *testing.T, key jose.SigningKey, changes claims) string {
	t.Helper()
	all := claims{"iss": "https://id.test", "aud": "shop", "sub": "ann", "plan": "pro", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	signer, err := jose.NewSigner(key, nil)
	if err != nil {
		t.Fatal(err)
	}
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func by(key jose.JSONWebKey) jose.SigningKey { return jose.SigningKey{Algorithm: jose.EdDSA, Key: key} }

// withGateway gives the test a function that checks whom the handler is told of.
func withGateway(t *testing.T, test func(t *testing.T, id *issuer, expect func(what, token, want string))) {
	id := new(issuer)
	http.DefaultClient.Transport = id
	defer func() { http.DefaultClient.Transport = nil }()
	synctest.Test(t, func(t *testing.T) {
		cfg, err := gateway.ParseConfig([]byte(`{routes: [{match: /a}],
  identity: {jwt: {keys: "https://id.test/keys", issuer: "https://id.test", audience: shop}, plan: plan}}`))
		if err != nil {
			t.Fatal(err)
		}
		cfg.VerifyJWT = jwtauth.Verify
		server := gatewaytest.New(t, cfg).Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			who := gateway.IdentityFrom(r.Context())
			fmt.Fprint(w, who.ID, who.Plan)
		}))
		test(t, id, func(what, token, want string) {
			t.Helper()
			r, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/a", nil), httptest.NewRecorder()
			r.Header.Set("Authorization", "Bearer "+token)
			server.ServeHTTP(w, r)
			if w.Body.String() != want {
				t.Errorf("%s: got %q, want %q", what, w.Body, want)
			}
		})
	})
}

func TestOnlyAGoodTokenIdentifies(t *testing.T) {
	withGateway(t, func(t *testing.T, id *issuer, expect func(what, token, want string)) {
		other, key := id.rotate("a"), id.rotate("a")
		expect("a good token", sign(t, by(key), nil), "annpro")
		for what, token := range map[string]string{
			"another key":      sign(t, by(other), nil),
			"a shared secret":  sign(t, jose.SigningKey{Algorithm: jose.HS256, Key: []byte(key.Public().Key.(ed25519.PublicKey))}, nil),
			"another issuer":   sign(t, by(key), claims{"iss": "https://other.test"}),
			"another audience": sign(t, by(key), claims{"aud": "bank"}),
			"no subject":       sign(t, by(key), claims{"sub": ""}),
			"expired":          sign(t, by(key), claims{"exp": time.Now().Unix() - 1}),
			"not yet valid":    sign(t, by(key), claims{"nbf": time.Now().Add(10 * time.Minute).Unix()}),
			"no signature":     "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhbm4ifQ.",
			"no token":         "a.b.c",
		} {
			expect(what, token, "")
		}

		short := sign(t, by(key), claims{"exp": time.Now().Unix() + 2})
		expect("before it expires", short, "annpro")
		time.Sleep(2 * time.Second)
		expect("remembered, but expired", short, "")
	})
}

func TestKeysAreFollowedAndKept(t *testing.T) {
	withGateway(t, func(t *testing.T, id *issuer, expect func(what, token, want string)) {
		old := sign(t, by(id.rotate("a")), nil)
		expect("the first key", old, "annpro")
		time.Sleep(11 * time.Second)
		key := id.rotate("b")
		expect("a new key", sign(t, by(key), nil), "annpro")
		expect("a key that was withdrawn", old, "")

		id.down.Store(true)
		time.Sleep(10 * time.Minute)
		before := id.fetches.Load()
		for n := range 100 {
			expect("while the issuer is down", sign(t, by(key), claims{"jti": fmt.Sprint(n)}), "annpro")
			expect("an invented key", sign(t, by(new(issuer).rotate(fmt.Sprint(n))), nil), "")
		}
		if got := id.fetches.Load() - before; got > 1 {
			t.Errorf("invented keys caused %d fetches at once", got)
		}
	})
}
