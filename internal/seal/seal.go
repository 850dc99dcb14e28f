// Package seal encrypts what is stored of requests, under secrets that can be rotated.
package seal

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
)

// MinSecret is the least length of a secret, in bytes.
const MinSecret = 32

// A sealed message is the version, the secret's ID, a salt and the AES-GCM
// ciphertext. Each message has a key of its own, made from the salt, so there
// is no bound on how many one secret may seal.
const (
	version    = 1
	idSize     = 4
	saltSize   = 24
	headerSize = 1 + idSize + saltSize
)

// The errors of Open.
var (
	ErrUnknownSecret = errors.New("it was sealed with a secret that is not in the config")
	ErrDamaged       = errors.New("it is damaged, or in a format of a later version")
)

// Keys seals with the first of its secrets, and opens with any.
type Keys struct{ secrets []secret }

type secret struct{ id, key []byte }

// New takes the secrets, the current one first. With none, Keys can only fail to open.
func New(secrets ...string) Keys {
	var k Keys
	for _, s := range secrets {
		k.secrets = append(k.secrets, secret{id: derive([]byte(s), "id", nil)[:idSize], key: []byte(s)})
	}
	return k
}

// For returns keys for one purpose, which are made from k's and have IDs of their own.
func (k Keys) For(purpose string) Keys {
	var secrets []string
	for _, s := range k.secrets {
		secrets = append(secrets, string(derive(s.key, "for", []byte(purpose))))
	}
	return New(secrets...)
}

// Sealed reports whether a message names one of k's secrets.
func (k Keys) Sealed(message []byte) bool {
	return len(message) >= headerSize && slices.ContainsFunc(k.secrets, func(s secret) bool { return bytes.Equal(s.id, message[1:1+idSize]) })
}

func derive(key []byte, purpose string, data []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("snowshed " + purpose + "\x00"))
	mac.Write(data)
	return mac.Sum(nil)
}

func (s secret) cipher(header []byte) (aead cipher.AEAD, nonce []byte) {
	// Neither can fail with a key of 32 bytes.
	block, _ := aes.NewCipher(derive(s.key, "seal", header))
	aead, _ = cipher.NewGCM(block)
	return aead, make([]byte, aead.NonceSize())
}

// Empty reports whether there is no secret to seal with.
func (k Keys) Empty() bool { return len(k.secrets) == 0 }

// Seal encrypts plain. It opens only under the same label, so it cannot be moved to another record.
func (k Keys) Seal(label string, plain []byte) []byte {
	salt := make([]byte, saltSize)
	rand.Read(salt)
	header := slices.Concat([]byte{version}, k.secrets[0].id, salt)
	aead, nonce := k.secrets[0].cipher(header)
	return aead.Seal(header, nonce, plain, []byte(label))
}

// Open undoes Seal.
func (k Keys) Open(label string, sealed []byte) ([]byte, error) {
	if len(sealed) < headerSize || sealed[0] != version {
		return nil, ErrDamaged
	}
	problem := ErrUnknownSecret
	for _, s := range k.secrets {
		if bytes.Equal(s.id, sealed[1:1+idSize]) {
			aead, nonce := s.cipher(sealed[:headerSize])
			if plain, err := aead.Open(nil, nonce, sealed[headerSize:], []byte(label)); err == nil {
				return plain, nil
			}
			problem = ErrDamaged
		}
	}
	return nil, problem
}

// Sign returns 32 bytes that depend on data, and that nobody can work out without the current secret.
func (k Keys) Sign(data []byte) []byte { return derive(k.secrets[0].key, "sign", data) }

// IDs names the secrets, without giving them away.
func (k Keys) IDs() (ids []string) {
	for _, s := range k.secrets {
		ids = append(ids, hex.EncodeToString(s.id))
	}
	return ids
}

// IDOf names the secret that a message needs.
func IDOf(sealed []byte) string {
	if len(sealed) < headerSize {
		return ""
	}
	return hex.EncodeToString(sealed[1 : 1+idSize])
}
