// Package jwtauth checks the tokens of a config that has identity.jwt. It is a
// package of its own so that other programs do not build a JWT library:
//
//	cfg.VerifyJWT = jwtauth.Verify
package jwtauth

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/snowshed/snowshed/gateway/internal/identify"
)

// A key set is public, so no algorithm with a shared secret is among these.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Verify returns the claims, as JSON, of a token that a key of the JSON Web Key Set has
// signed, that is from issuer and for audience, and that has not expired. With no
// audience it takes only a token that names none.
func Verify(token string, keySet []byte, issuer, audience string) (claims []byte, err error) {
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil {
		return nil, err
	}
	var set struct{ Keys []json.RawMessage }
	_ = json.Unmarshal(keySet, &set) // then it has no keys
	var registered jwt.Claims
	var all json.RawMessage
	err = identify.ErrUnknownKey
	for _, text := range set.Keys { // one at a time, since a set may hold keys of kinds that are not known
		var key jose.JSONWebKey
		if id := parsed.Headers[0].KeyID; err != nil && json.Unmarshal(text, &key) == nil && key.Use != "enc" && (id == "" || id == key.KeyID) {
			err = parsed.Claims(key.Public(), &registered, &all)
		}
	}
	if err != nil {
		return nil, err
	}
	if !registered.Audience.Contains(audience) && (audience != "" || len(registered.Audience) > 0) {
		return nil, errors.New("the token is for another audience")
	}
	if registered.Expiry != nil && !time.Now().Before(registered.Expiry.Time()) { // the leeway below is only for a token that is too new
		return nil, jwt.ErrExpired
	}
	return all, registered.Validate(jwt.Expected{Issuer: issuer})
}
