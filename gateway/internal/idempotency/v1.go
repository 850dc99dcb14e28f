package idempotency

import (
	"encoding/hex"
	"strings"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/message"
)

// maxV1Body bounds the body in a copy, so that a large answer is not stored twice.
const maxV1Body = 2 << 10

// A v1Place is where the first format keeps an answer. Every write looks there,
// since stored answers outlast an upgrade. It also leaves a claim and a copy
// there, since in a rollout its retry may reach an instance that looks nowhere else.
//
// That format tells fewer callers apart, so this one never reads its own copies.
type v1Place struct {
	place
	// sure says that an answer there cannot be another user's.
	sure bool
}

func v1PlaceOf(r *client.Request, route, key string, body message.Body, credentials message.Credentials, random bool) v1Place {
	kind, owner := "identity", client.IdentityOf(r.HTTP.Context()).ID
	if owner == "" {
		kind, owner = "credentials", credentials.Of(r.HTTP)
	}
	if owner == "" {
		kind, owner = "address", r.Address()
	}
	scope := string(message.Fields{}.Add(route, kind, owner))
	return v1Place{
		place: place{
			name:        "v1:" + hex.EncodeToString([]byte(digest("id", scope, key)[:20])),
			seal:        digest("seal", scope, key),
			fingerprint: digest(scope, key, message.Fingerprint(r.HTTP, body))[:fingerprintSize],
		},
		sure: random || kind == "identity" || credentials.OfIsComplete(r.HTTP),
	}
}

// copyMark ends a claim that is only a copy. No token has it.
const copyMark = "+"

func (p v1Place) marker(token string) string { return kindRunning + p.fingerprint + token + copyMark }

func (p v1Place) copyOf(answer message.Answer) string {
	if len(answer.Body) > maxV1Body {
		answer = answer.WithoutBody()
	}
	return p.record(kindV1Copy, answer)
}

// judge reports false unless record was made in the first format.
func (p v1Place) judge(record string) (Result, bool) {
	if kind := kindOf(record); kind != kindAnswer && (kind != kindRunning || strings.HasSuffix(record, copyMark)) {
		return Result{}, false
	}
	result := p.place.judge(record)
	if result.Verdict == Repeat && !p.sure {
		result = Result{Verdict: Withheld}
	}
	return result, true
}
