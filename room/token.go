package room

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash"
	"math"
	"sync"
	"time"
)

// maxLife bounds that of any token.
const maxLife = 30 * 24 * time.Hour

// A token is a ticket or a pass. Its text is the base64 of these fields, in this order, and of their HMAC.
type token struct {
	// visitor is random, and stays the same from the first ticket to the last pass.
	visitor [visitorSize]byte
	isPass  bool
	expires time.Time
	// A ticket has its holder's place, and the line's head and tail at the time of signing.
	place, head, tail float64
}

// The sizes are multiples of 3, so that each part has characters of its own in the text.
const (
	visitorSize = 9
	fieldsSize  = visitorSize + 1 + 4*8
	signedSize  = fieldsSize + 18
	visitorText = visitorSize / 3 * 4
	tokenText   = signedSize / 3 * 4
)

// A signer has a pool of *mac for each secret, the current one first.
type signer []*sync.Pool

// mac keeps an HMAC with its buffers, since making them costs more than using them.
type mac struct {
	hash   hash.Hash
	signed [signedSize]byte
	sum    [sha256.Size]byte
}

func newSigner(room string, secrets []string) (s signer) {
	for _, secret := range secrets {
		derive := hmac.New(sha256.New, []byte(secret))
		derive.Write([]byte("snowshed room v1\x00" + room))
		key := derive.Sum(nil)
		s = append(s, &sync.Pool{New: func() any { return &mac{hash: hmac.New(sha256.New, key)} }})
	}
	return s
}

// signature is that of the fields in m.signed.
func (m *mac) signature() []byte {
	m.hash.Reset()
	m.hash.Write(m.signed[:fieldsSize])
	return m.hash.Sum(m.sum[:0])[:signedSize-fieldsSize]
}

func (s signer) sign(t token) string {
	m := s[0].Get().(*mac)
	defer s[0].Put(m)
	fields := append(append(m.signed[:0], t.visitor[:]...), 0)
	if t.isPass {
		fields[visitorSize] = 1
	}
	for _, n := range [...]uint64{uint64(t.expires.UnixMilli()), math.Float64bits(t.place), math.Float64bits(t.head), math.Float64bits(t.tail)} {
		fields = binary.BigEndian.AppendUint64(fields, n)
	}
	copy(m.signed[len(fields):], m.signature())
	var text [tokenText]byte
	base64.RawURLEncoding.Encode(text[:], m.signed[:])
	return string(text[:])
}

// read reports whether text is a token of this room that has not expired.
func (s signer) read(text string, now time.Time) (t token, ok bool) {
	var signed [signedSize]byte
	if len(text) != tokenText {
		return token{}, false
	}
	var raw [tokenText]byte
	copy(raw[:], text)
	if n, err := base64.RawURLEncoding.Decode(signed[:], raw[:]); err != nil || n != signedSize || !s.verifies(&signed) {
		return token{}, false
	}
	number := func(i int) uint64 { return binary.BigEndian.Uint64(signed[visitorSize+1+8*i:]) }
	t = token{
		visitor: [visitorSize]byte(signed[:]), isPass: signed[visitorSize] == 1, expires: time.UnixMilli(int64(number(0))),
		place: math.Float64frombits(number(1)), head: math.Float64frombits(number(2)), tail: math.Float64frombits(number(3)),
	}
	return t, now.Before(t.expires)
}

func (s signer) verifies(signed *[signedSize]byte) (ok bool) {
	for i := 0; i < len(s) && !ok; i++ {
		m := s[i].Get().(*mac)
		m.signed = *signed
		ok = hmac.Equal(m.signature(), m.signed[fieldsSize:])
		s[i].Put(m)
	}
	return ok
}
