package deferred

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/seal"
)

// StateHeader tells the gateway's 202 from a write's own.
const StateHeader = "Snowshed-Write"

// No limit covers receipts, so these keep a flood of them from filling the link to Redis.
const (
	maxLookups    = 32
	maxLookupWait = time.Second
)

// Accept answers 202 for a write that waits, with its receipt's URL.
func Accept(w http.ResponseWriter, location string) {
	h := w.Header()
	h.Set("Location", location)
	h.Set(StateHeader, string(journal.Waiting))
	h.Set("Retry-After", "1")
	h.Set("Cache-Control", "no-store")
	h.Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusAccepted)
	_ = json.NewEncoder(w).Encode(struct { // a client that has left needs nothing more
		State   journal.State `json:"state"`
		Receipt string        `json:"receipt"`
	}{journal.Waiting, location})
}

// Problem is a refusal for the caller to send. The zero value is none.
type Problem struct {
	Status  int
	Message string
}

var (
	unknown     = Problem{http.StatusNotFound, "There is no such receipt, or it has expired."}
	unavailable = Problem{http.StatusServiceUnavailable, "The receipt cannot be looked up now. Please try again shortly."}
	// withoutAnswer is for a write whose own answer does not exist, or is no longer kept.
	withoutAnswer = map[journal.State]Problem{
		journal.SetAside: {http.StatusBadGateway, "The write is not known to have been applied, and has been set aside for an operator."},
		journal.Dropped:  {http.StatusGone, "The write is not known to have been applied, and has been dropped."},
	}
)

// Receipt answers for the write with the token, unless it returns a Problem.
func (s *Stage) Receipt(w http.ResponseWriter, path, token string) Problem {
	if len(token) != base64.RawURLEncoding.EncodedLen(tokenBytes) {
		return unknown
	}
	select {
	case s.lookups <- struct{}{}:
	case <-time.After(maxLookupWait):
		return unavailable
	}
	state, sealed, err := s.Lookup(entryID(token))
	<-s.lookups
	switch {
	case err != nil:
		return unavailable
	case state == journal.Unknown:
		return unknown
	case state == journal.Waiting:
		Accept(w, path+token)
		return Problem{}
	}

	h := w.Header()
	h.Set(StateHeader, string(state))
	plain, err := seal.New(token).Open(entryID(token), sealed)
	if problem, ok := withoutAnswer[state]; err != nil && ok {
		return problem
	} else if err != nil {
		return unknown
	}
	h.Set("Cache-Control", "no-store")
	answer := message.DecodeAnswer(plain)
	for name, values := range h { // outer middleware's headers for this request beat those for the replay
		if len(values) > 0 && name != "Content-Type" {
			delete(answer.Header, name)
		}
	}
	answer.Send(w)
	return Problem{}
}
