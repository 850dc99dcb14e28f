package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/httpx"
)

const (
	maxBody     = 64 << 10
	bodyTimeout = 10 * time.Second
)

// problem is an error as RFC 9457 writes it.
type problem struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail"`

	retryAfter time.Duration
}

func problemf(status int, format string, args ...any) *problem {
	return &problem{Status: status, Title: http.StatusText(status), Detail: fmt.Sprintf(format, args...)}
}

func (p *problem) Error() string { return p.Detail }

// problemOf takes the gateway's errors, but for its shutdown, to be about what it was asked.
func problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	detail := packagePrefix.ReplaceAllString(err.Error(), "")
	if errors.Is(err, gateway.ErrShutdown) {
		return problemf(http.StatusServiceUnavailable, "%s", detail)
	}
	return problemf(http.StatusBadRequest, "%s", detail)
}

// packagePrefix starts a Go error, and means nothing to an operator.
var packagePrefix = regexp.MustCompile(`^((gateway|limiter|controls|writebehind|json): )+`)

// handle serves, as JSON, the answer to each request that is permitted. Only a GET changes nothing.
func handle[T any](h *Handler, pattern string, answer func(*http.Request) (T, error)) {
	permit := h.access.mayChange
	if strings.HasPrefix(pattern, "GET ") {
		permit = h.access.mayRead
	}
	h.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			r.Body = http.MaxBytesReader(w, r.Body, maxBody)
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
		}
		var result T
		err := permit(r)
		if err == nil {
			result, err = answer(r)
		}
		if err != nil {
			problemOf(err).write(w)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result)
	})
}

// withBody gives answer the request's JSON.
func withBody[Body, T any](answer func(*http.Request, Body) (T, error)) func(*http.Request) (T, error) {
	return func(r *http.Request) (none T, err error) {
		body, err := decode[Body](r)
		if err != nil {
			return none, err
		}
		return answer(r, body)
	}
}

func (p *problem) write(w http.ResponseWriter) {
	if p.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="snowshed"`)
	}
	if p.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.FormatInt(httpx.WholeSeconds(p.retryAfter), 10))
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p)
}

// decode refuses unknown fields: a misspelt duration would otherwise make a control last for good.
func decode[T any](r *http.Request) (value T, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&value)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return value, problemf(http.StatusRequestEntityTooLarge, "the body is over %d KiB", maxBody>>10)
	}
	if errors.Is(err, io.EOF) {
		return value, errors.New("the body is empty; send a JSON object")
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return value, fmt.Errorf(`%q cannot be a JSON %s; write text such as "100/s" or "15m", and lists in brackets`,
			wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], wrong.Value)
	}
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed || errors.Is(err, io.ErrUnexpectedEOF) {
		return value, fmt.Errorf("send one JSON object; this cannot be read: %w", err)
	}
	if err != nil {
		return value, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return value, errors.New("the body goes on after its JSON object")
	}
	return value, nil
}
