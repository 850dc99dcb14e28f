package idempotency

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/seal"
)

// A Write is a request with an Idempotency-Key, reduced to what it takes to recognise a repeat.
//
// It has two records, because "has it run?" is asked more widely than "may this
// caller have the answer?". Say that Ann orders with a UUID, and retries after
// her token was renewed. The record of the order, named by the key and the request,
// says that it has run. The record of the answer is named by her old token, so it
// is not found, and she is told only that. A key such as "1" occurs to everybody,
// so then the first record is named by the caller too.
type Write struct {
	answer place  // the answer, for this sender alone
	ran    string // the name of the record which says that the write has run
	v1     v1Place

	same  string
	guest bool
	// caller is charged for the answer. source is the identity or the address, which cannot be invented as credentials can.
	caller, source string
}

// A place is where an answer is kept. Only who has the key and the credentials can find it, or read it.
type place struct {
	name string
	// seal is the secret of the answer, and fingerprint stands for the request that it answers.
	seal, fingerprint string
}

// Identify describes a request to the route with the given shape.
func Identify(r *client.Request, route, key string, body message.Body, credentials message.Credentials) Write {
	random := message.IsRandom(key, body.Bytes)
	var sender message.Sender
	var keyOwner, unsureOwner string
	if random {
		sender = credentials.SenderByHeaders(r)
	} else {
		sender = credentials.Sender(r)
		keyOwner, unsureOwner = sender.Caller, sender.Unsure
	}
	request := message.UnorderedFingerprint(r.HTTP, body)
	slot := "v2:{" + name(route, keyOwner, key) + "}:" // one script claims both records
	return Write{
		answer: place{
			name:        slot + "a:" + name(key, sender.Caller, sender.Unsure),
			seal:        digest("seal", route, key, sender.Caller, sender.Unsure),
			fingerprint: digest(route, keyOwner, key, request)[:fingerprintSize],
		},
		ran:    slot + "r:" + name(keyOwner, key, request),
		v1:     v1PlaceOf(r, route, key, body, credentials, random),
		same:   digest(route, key, request, sender.Caller, unsureOwner),
		guest:  sender.Guest,
		caller: name(sender.Caller),
		source: name(r.Caller()),
	}
}

// Same is equal for two writes if one caller has sent the second to repeat the first.
func (w Write) Same() string { return w.same }

func digest(texts ...string) string {
	sum := sha256.Sum256(message.Fields{}.Add(texts...))
	return string(sum[:])
}

func name(texts ...string) string { return hex.EncodeToString([]byte(digest(texts...)[:12])) }

// A record is its kind and the fingerprint, and then the claim's token or the sealed answer.
const (
	kindRunning  = "r"
	kindAnswer   = "d"
	kindRan      = "a" // there is an answer, which is kept in its sender's place
	kindV1Copy   = "c" // an answer in a v1Place that is only a copy
	kindTooLarge = "l" // stands in a reply for an answer that must be fetched apart

	fingerprintSize = 16
	headSize        = 1 + fingerprintSize
)

func kindOf(record string) string { return record[:min(1, len(record))] }

func (p place) record(kind string, answer message.Answer) string {
	return kind + p.fingerprint + string(seal.New(p.seal).Seal(p.label(), answer.Encode()))
}

// label is the name without its version.
func (p place) label() string { return p.name[len("v1:"):] }

// judge says what a record that was found means for this request.
func (p place) judge(record string) Result {
	switch {
	case len(record) < headSize || record[1:headSize] != p.fingerprint:
		return Result{Verdict: Mismatch}
	case kindOf(record) == kindRunning:
		return Result{Verdict: Running}
	case kindOf(record) == kindRan:
		return Result{Verdict: Withheld}
	}
	plain, err := seal.New(p.seal).Open(p.label(), []byte(record[headSize:]))
	if err != nil {
		return Result{Verdict: Withheld}
	}
	return Result{Verdict: Repeat, Answer: message.DecodeAnswer(plain)}
}
