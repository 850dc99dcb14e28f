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
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/writebehind"
)

const maxSetAsidePage = 1000

func (h *Handler) listJournals(*http.Request) ([]writebehind.Backlog, error) {
	return orEmpty(h.gateway.Status().Journals), nil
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
	if errors.Is(err, redisio.ErrUnavailable) {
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

func (h *Handler) resolveSetAside(resolve func(gateway.Journal, context.Context, ...string) (int, error)) func(*http.Request, setAsideRequest) (setAsideResult, error) {
	return func(r *http.Request, asked setAsideRequest) (result setAsideResult, err error) {
		if asked.All == (len(asked.IDs) > 0) {
			return result, errors.New(`give either ids, or "all": true`)
		}
		j, err := h.journal(asked.Journal)
		if err != nil {
			return result, err
		}
		result.Writes, err = resolve(j, r.Context(), asked.IDs...)
		switch {
		case errors.Is(err, redisio.ErrUnavailable):
			return result, problemf(http.StatusServiceUnavailable, "after %d writes: %v; it is safe to ask again", result.Writes, err)
		case err == nil && result.Writes == 0 && !asked.All:
			return result, problemf(http.StatusNotFound, "none of these is set aside in %q", asked.Journal)
		}
		return result, err
	}
}
