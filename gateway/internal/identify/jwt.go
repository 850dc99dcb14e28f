package identify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/httpcache"
)

// ErrUnknownKey is what a Verify returns for a token whose key is not in the set.
var ErrUnknownKey = errors.New("the token's key is not in the key set")

const (
	maxTokens, longestToken = 100_000, 16 << 10
	// The keys are fetched again after keysLast, or for a token with a new key, but only once in each keysGap.
	keysLast, keysGap = time.Minute, time.Second
	keysTimeout       = 2 * time.Second
	// An instance that starts while the issuer is down takes the fleet's keys, up to this old.
	keysKept = 7 * 24 * time.Hour
)

// JWT identifies a request by a signed token, with no lookup.
type JWT struct {
	Config
	url      string
	from     client.Selector
	verify   Verify
	verified findings

	mu       sync.Mutex
	keySet   []byte
	fetched  time.Time
	tried    time.Time
	fetching chan struct{} // nil unless a fetch is under way
	failing  bool
}

// Verify returns the claims of a token that one of the keys has signed, and that is valid now.
type Verify func(token string, keySet []byte) (claims []byte, err error)

// NewJWT fetches the keys from url when it first sees a token.
func NewJWT(url string, from client.Selector, verify Verify, cfg Config) *JWT {
	return &JWT{Config: cfg, url: url, from: from, verify: verify, verified: newFindings(maxTokens)}
}

func (s *JWT) token(r *http.Request) string {
	token := s.from.Value(r)
	if scheme, rest, found := strings.Cut(token, " "); found && strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(rest)
	}
	if len(token) > longestToken || strings.Count(token, ".") != 2 {
		return ""
	}
	return token
}

// Identify implements Source.
func (s *JWT) Identify(req Request) *client.Vouched {
	shown := s.Credentials.Read(req.From.HTTP)
	if known, ok := s.verified.GetIfPresent(shown.Digest); ok && time.Now().Before(known.until) {
		s.Counts.Remembered.Inc()
		return known.who
	}
	token := s.token(req.From.HTTP)
	if token == "" || !shown.Any() {
		return nil
	}
	claims, err := s.verify(token, s.keys(req.Context, false))
	if errors.Is(err, ErrUnknownKey) {
		claims, err = s.verify(token, s.keys(req.Context, true))
	}
	who := s.Fields.inJSON(claims)
	if err != nil || who.ID == "" {
		s.Log.Debug("a token identifies nobody", "error", err)
		if errors.Is(err, ErrUnknownKey) && s.cannotFetch() {
			s.Counts.Failed.Inc()
		} else {
			s.Counts.Refused.Inc()
		}
		return nil
	}
	known := finding{who: client.Vouch(who, shown.Digest), until: time.Now().Add(s.TTL)}
	if expires, err := strconv.ParseFloat(jsonField(claims, "exp"), 64); err == nil && expires <= float64(known.until.Unix()) {
		known.until = time.Unix(int64(expires), 0)
	}
	if !time.Now().Before(known.until) {
		s.Counts.Refused.Inc()
		return nil
	}
	s.Counts.Asked.Inc()
	s.verified.Set(shown.Digest, known)
	return known.who
}

// Refuses implements Source.
func (s *JWT) Refuses(req Request) bool { return s.token(req.From.HTTP) == "" }

// IsGuest implements Source.
func (s *JWT) IsGuest(req Request) bool {
	shown := s.Credentials.Read(req.From.HTTP)
	return !shown.Personal() && s.token(req.From.HTTP) == ""
}

func (s *JWT) cannotFetch() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failing
}

// keys returns the key set, which may be empty. Only a caller that lacks a key waits for a fetch.
func (s *JWT) keys(ctx context.Context, lacksKey bool) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fetching == nil && (lacksKey || time.Since(s.fetched) > keysLast) && time.Since(s.tried) > keysGap && s.Go(s.refresh) {
		s.fetching = make(chan struct{})
	}
	if fetching := s.fetching; fetching != nil && lacksKey {
		s.mu.Unlock()
		select {
		case <-fetching:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	return s.keySet
}

func (s *JWT) refresh(ctx context.Context) {
	item := httpcache.Item{Key: "\x00keys " + s.url, Lifetime: httpcache.Lifetime{TTL: keysGap, StaleIfError: keysKept}, Patience: keysTimeout}
	keySet, err := httpcache.ReadThrough(ctx, s.Cache, item, s.fetch)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.keySet, s.fetched = keySet, time.Now()
	} else if !s.failing {
		s.Log.Warn("no token is identified, since identity.jwt.keys cannot be fetched", "error", err)
	}
	close(s.fetching)
	s.fetching, s.tried, s.failing = nil, time.Now(), err != nil
}

func (s *JWT) fetch(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, keysTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	if err != nil {
		return nil, err
	}
	r.Close = true // so that nothing of ours outlives the gateway
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, MaxAnswer))
	var set struct{ Keys []json.RawMessage }
	if err == nil && (response.StatusCode != http.StatusOK || json.Unmarshal(body, &set) != nil || len(set.Keys) == 0) {
		err = fmt.Errorf("status %d, and no JSON Web Key Set", response.StatusCode)
	}
	return body, err
}
