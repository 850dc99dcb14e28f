// Package idempotency runs a write once for each Idempotency-Key, and keeps its
// answer for the repeats.
//
// The fleet agrees through Redis. Each instance also keeps the answers to its own
// writes, and hears which writes the others have run. That is what holds while
// Redis is away, and what refills a Redis that comes back without them.
//
// # What is a repeat
//
// A key is 1 to 255 printable ASCII characters, quoted or not. It is random if it holds a UUID, a
// ULID, 24 hex digits, or 20 characters of mixed letters and digits (message.IsRandom). The caller
// is the identity, or else the credentials, or else the address, together with any header that
// names a tenant. The same key and request get:
//
//	from                                  with a random key   with any other key
//	the same caller                       the answer          the answer
//	another caller                        409: done           it runs
//	the same, but for an unknown header   409: done           409: done
//
// Beside a credential header, analytics cookies do not count, and with a key that is not random
// another session cookie is another caller. Headers that change with each try, such as X-Attempt, a
// signature or a CSRF token, do not count. An unknown header that does name the user belongs in
// credentials.headers.
//
// # What is kept
//
// A 5xx, 401, 408, 425 or 429 is not kept, nor is a refusal by the gateway. Any other 4xx is kept
// for its own caller only. An answer has its status, its body and the handler's headers, less
// Set-Cookie for a guest. In Redis it is encrypted with the key and the credentials. A body that is
// too large, was cut off, or finds no room in Redis is left out, and "Snowshed-Body: omitted" says
// so. The claim of an instance that dies is free after 5 s.
//
// # Bounds
//
// A caller whose answers have reached max_per_caller, or half of Redis, gets 429 for new keys. Once
// less than 1/8 of Redis is free, answers lose their bodies. Below 1/16, an address or identity
// that has stored 1/64 of Redis meanwhile gets 429 until there is room.
//
// An instance keeps 64 MiB of its own answers, and knows the fleet's last 200,000 writes. Without
// Redis, the retry of a write that it has only heard of gets 409 with Retry-After.
package idempotency
