package deferred

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/seal"
)

// Config ties a Stage to the gateway's current config, which a reload may change.
type Config struct {
	Link   *redisio.Link
	Logger *slog.Logger
	Keys   func() *Keys
	// Routes names the routes that defer.
	Routes func() []string
	// Terms are zero for a route that does not defer.
	Terms func(route string) journal.Terms
	// Ready reports whether something shows that a route's backend works, or nothing ever will but a write.
	Ready func(route string) bool
	// Workers is how many of a route's writes this instance may replay at once.
	Workers func(route string) int
	// Send takes a stored write through the server.
	Send func(http.ResponseWriter, *http.Request, Replay) Report
}

// A Stage is safe for concurrent use. All routes share its one journal, so that
// a key can span routes, and a route that is gone leaves its writes in sight.
type Stage struct {
	*journal.Journal
	cfg     Config
	lookups chan struct{}
}

// Start begins to replay what the journal holds.
func Start(cfg Config) *Stage {
	s := &Stage{cfg: cfg, lookups: make(chan struct{}, maxLookups)}
	s.Journal = journal.Open(journal.Config{
		Link: cfg.Link, Name: "requests", Logger: cfg.Logger, Apply: s.replay, Workers: cfg.Workers,
		Terms: cfg.Terms, Ready: cfg.Ready, Once: func(data []byte) bool { return cfg.Keys().once.Sealed(data) },
		Offers: func() []string {
			offers := cfg.Routes()
			for _, id := range cfg.Keys().ids() {
				offers = append(offers, journal.SecretOffer(id))
			}
			return offers
		},
	})
	return s
}

// Write is a request as it was before its handler ran.
type Write struct {
	Route string
	// Order is the key within which writes keep their order. Empty means none.
	Order string
	// Caller cannot take all the room of the route.
	Caller string
	// Same is equal for the repeats of a write whose client gave a key, and otherwise empty.
	Same string
	// Identity comes back at the replay.
	Identity []byte
	// MaxAnswer bounds the body that the receipt keeps.
	MaxAnswer int
	Terms     journal.Terms
	// Repeatable says that its handler can take repeats, and Tried that it has had this one.
	Repeatable, Tried bool

	request request
}

// Capture notes r for a replay, and gives it an idempotency key if it has
// none. It reports false for a request that cannot be sent again.
func (w *Write) Capture(r *http.Request, body message.Body) bool {
	if len(r.Header[message.KeyHeader]) == 0 {
		r.Header.Set(message.KeyHeader, newKey())
	}
	w.request = capture(r, body)
	return !body.Partial && r.Method != http.MethodConnect && (r.Header.Get("Upgrade") == "" || r.Header.Get("Upgrade") == "h2c")
}

// newKey returns a random UUID, since some backends take no other kind of key.
func newKey() string {
	var b [16]byte
	rand.Read(b[:])
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// PrefersAsync reports whether r has "Prefer: respond-async" (RFC 7240).
func PrefersAsync(r *http.Request) bool {
	for _, line := range r.Header["Prefer"] {
		for preference := range strings.SplitSeq(line, ",") {
			if isAsync(preference) {
				return true
			}
		}
	}
	return false
}

func isAsync(preference string) bool {
	name, _, _ := strings.Cut(preference, ";")
	return strings.EqualFold(strings.TrimSpace(name), "respond-async")
}

const tokenBytes = 24

// Store returns the token of the write's receipt once it is stored. Its replay waits for delay.
func (s *Stage) Store(w *Write, delay time.Duration) (token string, err error) {
	keys, secret := s.cfg.Keys(), make([]byte, tokenBytes)
	if keys.plain.Empty() { // a reload has removed it under the request
		return "", seal.ErrUnknownSecret
	}
	rand.Read(secret)
	if w.Same != "" {
		secret = keys.plain.Sign([]byte(w.Same))[:tokenBytes]
	}
	token = base64.RawURLEncoding.EncodeToString(secret)
	e := journal.Entry{ID: entryID(token), Lane: w.Route, Key: w.Order, Owner: w.Caller, Delay: delay}
	if e.Key == "" {
		e.Key = e.ID
	}
	e.Data = keys.seal(w.Route, stored{
		repeatable: w.Repeatable, accepted: time.Now(), tried: w.Tried, token: token, identity: w.Identity, maxAnswer: w.MaxAnswer, request: w.request,
	})
	return token, s.Append(e, w.Terms)
}

// entryID does not give the token away to someone who can read Redis.
func entryID(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:16])
}

// SetAside lists a route's writes that are no longer tried. proxies tell the address of a sender with no identity.
func (s *Stage) SetAside(ctx context.Context, route, after string, limit int, proxies *client.Proxies) ([]journal.Record, error) {
	return s.Records(ctx, route, after, limit, func(record *journal.Record, data, answer []byte) {
		write, err := s.cfg.Keys().open(route, data)
		if err != nil {
			return
		}
		r, who := write.request, message.Fields(write.identity)
		path, _, _ := strings.Cut(r.target, "?") // a query may hold a credential
		sent := (&http.Request{RemoteAddr: r.peer, Header: r.header}).WithContext(client.WithIdentity(ctx, client.Identity{ID: who.Next()}))
		record.Target, record.Body = fmt.Sprintf("%s %.500s", r.method, path), string(r.body)
		record.Client = string((&client.Request{HTTP: sent, Proxies: proxies}).AppendCallerName(nil))
		record.Key = fmt.Sprintf("%.255s", r.header.Get(message.KeyHeader))
		if plain, err := seal.New(write.token).Open(entryID(write.token), answer); err == nil {
			record.Answer = fmt.Sprintf("%.500s", bytes.TrimSpace(message.DecodeAnswer(plain).Body))
		}
	})
}
