package deferred

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/pages"
	"github.com/snowshed/snowshed/internal/seal"
)

// StateHeader tells the gateway's 202 from a write's own.
const StateHeader = "Snowshed-Write"

// No limit covers receipts, so these keep a flood of them from filling the link to Redis.
const (
	maxLookups    = 32
	maxLookupWait = time.Second
)

// backParam carries the page of a form to the receipt, which links back to it.
const backParam = "back"

// FormPage returns the page from which a browser has submitted r as an HTML form, or "" for any other request.
func FormPage(r *http.Request) string {
	mediaType, _, _ := strings.Cut(strings.ToLower(r.Header.Get("Content-Type")), ";")
	isForm := slices.Contains([]string{"application/x-www-form-urlencoded", "multipart/form-data", "text/plain"}, strings.TrimSpace(mediaType))
	if r.Method != http.MethodPost || !isForm || !pages.Wanted(r) || PrefersAsync(r) {
		return ""
	}
	return pages.LocalPath(r.Referer())
}

// Accept answers for a write that waits, and returns the status: 202 with its
// receipt's URL. A browser that came from formPage is sent on to the receipt
// instead, where a reload asks for the receipt and not for the write again.
func Accept(w http.ResponseWriter, location, formPage string) int {
	h := w.Header()
	h.Set(StateHeader, string(journal.Waiting))
	h.Set("Cache-Control", "no-store")
	if formPage != "" {
		h.Set("Location", location+"?"+url.Values{backParam: {formPage}}.Encode())
		w.WriteHeader(http.StatusSeeOther)
		return http.StatusSeeOther
	}
	h.Set("Location", location)
	h.Set("Retry-After", "1")
	h.Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusAccepted)
	_ = json.NewEncoder(w).Encode(struct { // a client that has left needs nothing more
		State   journal.State `json:"state"`
		Receipt string        `json:"receipt"`
	}{journal.Waiting, location})
	return http.StatusAccepted
}

var (
	unknown     = pages.Page{Kind: pages.Unconfirmed, Status: http.StatusNotFound, Detail: "There is no such receipt, or it has expired."}
	unavailable = pages.Page{
		Kind: pages.Busy, RetryAfter: time.Second, Detail: "The receipt cannot be looked up now. Please try again shortly.",
	}
	// withoutAnswer is for a write whose own answer does not exist, or is no longer kept.
	withoutAnswer = map[journal.State]pages.Page{
		journal.SetAside: {Kind: pages.Unconfirmed, Detail: "The write is not known to have been applied, and has been set aside for an operator."},
		journal.Dropped:  {Kind: pages.Unconfirmed, Status: http.StatusGone, Detail: "The write is not known to have been applied, and has been dropped."},
	}
)

// Receipt answers for the write with the token, unless it returns a page for the caller to send.
func (s *Stage) Receipt(w http.ResponseWriter, r *http.Request, path, token string) pages.Page {
	browser := pages.Wanted(r)
	page := s.receipt(w, browser, path, token)
	if browser && page.Kind == pages.Busy { // "try again" would be taken to mean the write
		page.Kind, page.Status = pages.Accepted, http.StatusServiceUnavailable
	}
	page.Back = pages.LocalPath(r.URL.Query().Get(backParam))
	return page
}

func (s *Stage) receipt(w http.ResponseWriter, browser bool, path, token string) pages.Page {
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
	case state == journal.Waiting && browser:
		w.Header().Set(StateHeader, string(state))
		return pages.Page{Kind: pages.Accepted, RetryAfter: time.Second}
	case state == journal.Waiting:
		Accept(w, path+token, "")
		return pages.Page{}
	}

	h := w.Header()
	h.Set(StateHeader, string(state))
	plain, err := seal.New(token).Open(entryID(token), sealed)
	if problem, ok := withoutAnswer[state]; err != nil && ok {
		return problem
	} else if err != nil {
		return unknown
	}
	answer := message.DecodeAnswer(plain)
	if browser && !suitsBrowser(answer, state) {
		return pageInPlaceOf(answer, state)
	}
	h.Set("Cache-Control", "no-store")
	for name, values := range h { // outer middleware's headers for this request beat those for the replay
		if len(values) > 0 && name != "Content-Type" {
			delete(answer.Header, name)
		}
	}
	answer.Send(w)
	return pages.Page{}
}

// suitsBrowser reports whether a write's own answer tells a person what became of it.
// A page of the backend's that says 500 does not: the write may have been applied.
func suitsBrowser(a message.Answer, state journal.State) bool {
	if a.Status >= http.StatusMovedPermanently && a.Status <= http.StatusSeeOther {
		return a.Header.Get("Location") != ""
	}
	isJSON := strings.Contains(a.Header.Get("Content-Type"), "json")
	return len(a.Body) > 0 && !isJSON && (state == journal.Done || a.Status/100 == 4)
}

func pageInPlaceOf(a message.Answer, state journal.State) pages.Page {
	switch {
	case state == journal.Done:
		return pages.Page{Kind: pages.Done}
	case a.Status/100 == 4:
		return pages.Page{Kind: pages.Refused, Status: a.Status}
	}
	return pages.Page{Kind: pages.Unconfirmed}
}
