package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/writebehind"
)

const maxSetAsidePage = 1000

var (
	journalWaiting  = gauge("journal_waiting", "Accepted writes that the fleet has yet to apply.", "journal")
	journalOldest   = gauge("journal_oldest_seconds", "Age of the oldest write that waits.", "journal")
	journalSetAside = gauge("journal_set_aside", "Accepted writes that are no longer tried.", "journal")
	journalMax      = gauge("journal_max", "The configured bound on writes that wait or were set aside.", "journal")
	journalWarnings = gauge("journal_warnings", "1 while the journal takes no writes because Redis could lose them.", "journal")
	journalLost     = counter("journal_lost_total", "Accepted writes that this instance has seen Redis lose.", "journal")
	journalWrites   = counter("journal_writes_total", "Writes that this instance stored, could not store, or applied.", "journal", "result")
)

func (s scrape) journals(all []writebehind.Backlog) {
	for _, b := range all {
		s.value(journalWaiting, float64(b.Waiting), b.Name)
		s.value(journalOldest, b.Age.Seconds(), b.Name)
		s.value(journalSetAside, float64(b.SetAside), b.Name)
		s.value(journalWarnings, float64(len(b.Warnings)), b.Name)
		if b.Max > 0 {
			s.value(journalMax, float64(b.Max), b.Name)
		}
		s.value(journalLost, float64(b.Lost), b.Name)
		s.value(journalWrites, float64(b.Stored), b.Name, "stored")
		s.value(journalWrites, float64(b.Refused), b.Name, "refused")
		s.value(journalWrites, float64(b.Applied), b.Name, "applied")
	}
}

func (h *Handler) routeJournals() {
	h.mux.Handle("GET /api/journals", endpoint(h.access.mayRead, func(*http.Request) ([]writebehind.Backlog, error) {
		return orEmpty(h.gateway.Status().Journals), nil
	}))
	h.mux.Handle("GET /api/journals/set-aside", endpoint(h.access.mayRead, h.listSetAside))
	h.mux.Handle("POST /api/journals/retry", endpoint(h.access.mayChange, h.resolveSetAside(gateway.Journal.Retry)))
	h.mux.Handle("POST /api/journals/drop", endpoint(h.access.mayChange, h.resolveSetAside(gateway.Journal.Drop)))
}

func (h *Handler) journal(name string) (gateway.Journal, error) {
	if j := h.gateway.Journal(name); j != nil {
		return j, nil
	}
	return nil, problemf(http.StatusNotFound, "no journal is named %q; api/journals lists them", name)
}

// setAsideView has the write's body if that was asked for: as text, or else in base64.
type setAsideView struct {
	writebehind.SetAside
	Text  string `json:"body,omitempty"`
	Bytes []byte `json:"body_base64,omitempty"`
}

func (h *Handler) listSetAside(r *http.Request) ([]setAsideView, error) {
	query := r.URL.Query()
	bodies := query.Get("bodies") == "true"
	if bodies { // they are sealed in Redis, so being on this machine is not enough
		if err := h.access.mayChange(r); err != nil {
			return nil, err
		}
	}
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if err != nil || limit < 1 || limit > maxSetAsidePage {
		return nil, fmt.Errorf("limit must be a number from 1 to %d", maxSetAsidePage)
	}
	j, err := h.journal(query.Get("journal"))
	if err != nil {
		return nil, err
	}
	list, err := j.SetAside(r.Context(), query.Get("after"), limit)
	if errors.Is(err, redislink.ErrUnavailable) {
		return nil, problemf(http.StatusServiceUnavailable, "%v", err)
	}
	return project(list, func(w writebehind.SetAside) setAsideView {
		switch {
		case !bodies:
			return setAsideView{SetAside: w}
		case utf8.ValidString(w.Body):
			return setAsideView{SetAside: w, Text: w.Body}
		}
		return setAsideView{SetAside: w, Bytes: []byte(w.Body)}
	}), err
}

type setAsideRequest struct {
	Journal string   `json:"journal"`
	IDs     []string `json:"ids"`
	All     bool     `json:"all"`
}

type setAsideResult struct {
	Writes int `json:"writes"`
}

func (h *Handler) resolveSetAside(resolve func(gateway.Journal, context.Context, ...string) (int, error)) func(*http.Request) (setAsideResult, error) {
	return func(r *http.Request) (result setAsideResult, err error) {
		asked, err := decode[setAsideRequest](r)
		if err != nil {
			return result, err
		}
		if asked.All == (len(asked.IDs) > 0) {
			return result, errors.New(`give either ids, or "all": true`)
		}
		j, err := h.journal(asked.Journal)
		if err != nil {
			return result, err
		}
		result.Writes, err = resolve(j, r.Context(), asked.IDs...)
		switch {
		case errors.Is(err, redislink.ErrUnavailable):
			return result, problemf(http.StatusServiceUnavailable, "after %d writes: %v; it is safe to ask again", result.Writes, err)
		case err == nil && result.Writes == 0 && !asked.All:
			return result, problemf(http.StatusNotFound, "none of these is set aside in %q", asked.Journal)
		}
		return result, err
	}
}
