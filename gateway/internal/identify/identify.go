// Package identify says who a request comes from before the application's own
// authentication has run, and goes on saying so while the database is down.
//
// It only identifies: the application still decides. So no Source ever refuses
// a request. One that it cannot identify goes on as it came.
//
// A caller that it has identified is client.Vouched, together with the digest
// of the credentials that were shown. A cached copy for such a caller skips the
// application's authorisation, so it is kept for those very credentials.
package identify

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/httpcache"
)

// A Source identifies requests. It is safe for concurrent use.
type Source interface {
	// Identify returns nil for a request that it cannot identify.
	Identify(Request) *client.Vouched
	// IsGuest reports whether a request that was not identified surely comes from
	// nobody whom the application knows. It may take a lookup.
	IsGuest(Request) bool
	// Refuses reports, just after Identify, whether the request has nothing that this source takes,
	// and so was not left unknown by a failure. The application may know it in another way.
	Refuses(Request) bool
}

// Config is what all sources take.
type Config struct {
	Fields            Fields
	TTL, StaleIfError time.Duration
	Credentials       *message.CredentialReader
	Cache             *httpcache.Cache
	Counts            Counts
	// Go runs work in the background until the gateway stops, and reports false if too much is running.
	Go  func(work func(context.Context)) bool
	Log *slog.Logger
}

// Request is one request to identify.
type Request struct {
	// Context is for calls of Redis, and ends when the client leaves.
	Context context.Context
	From    *client.Request
	// Writes says that it may change something, as a login does.
	Writes bool
	// Anew asks for an answer that was not remembered.
	Anew bool
	// Backend is asked only if there has to be a lookup.
	Backend interface{ Lookup() Lookup }
}

// Lookup is a way to ask the application.
type Lookup struct {
	// Refusal, if not nil, is why the backend may not be called now.
	Refusal error
	// Run is given only the request's credentials. It returns no ID if the
	// application does not know them, and an error if it could not tell.
	// known says that an older answer could stand in. It may be called after the request has ended.
	Run func(r *http.Request, known bool) (client.Identity, error)
	// Timeout is the longest that Run should take.
	Timeout time.Duration
}

// The tags end what is kept of a session or of a user: the remembered identities,
// and the copies that were made for them. No tag of a config or a header has a NUL.

// SessionTag takes what message.CredentialReader.Session returns.
func SessionTag(session string) string { return "\x00session " + session }

// UserTag takes an identity's ID.
func UserTag(id string) string { return "\x00user " + id }

// Header believes the headers in which a trusted proxy names the caller.
type Header struct{ Config }

// Identify implements Source.
func (s *Header) Identify(req Request) *client.Vouched {
	r := req.From.HTTP
	who := s.Fields.read(func(name string) string {
		if values := r.Header[name]; len(values) == 1 { // of two, one may be the client's own
			return strings.TrimSpace(values[0])
		}
		return ""
	})
	if who.ID == "" || !req.From.Proxies.TrustsPeer(r) {
		return nil
	}
	return client.Vouch(who, s.Credentials.Read(r).Digest)
}

// IsGuest implements Source.
func (s *Header) IsGuest(req Request) bool {
	shown := s.Credentials.Read(req.From.HTTP)
	return !shown.Personal() && req.From.HTTP.Header[s.Fields.ID] == nil
}

// Refuses implements Source.
func (s *Header) Refuses(req Request) bool { return req.From.HTTP.Header[s.Fields.ID] == nil }
