package invoke

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// This file keeps the handler's headers apart from those of outer middleware, so that its response can be withdrawn.

type headerField struct {
	name   string
	values []string
}

func (w *writer) restoreOuter(h http.Header) {
	clear(h)
	for _, f := range w.outer {
		h[f.name] = f.values
	}
}

func (w *writer) Header() http.Header {
	if w.passing.Load() { // an outer writer's hook is reaching for the headers through this one
		return w.to.Header()
	}
	return w.header
}

// copyHeader gives the next writer the handler's headers.
func (w *writer) copyHeader() {
	to := w.to.Header()
	if w.call.plan.Replaceable && w.copyChanged(to) == len(w.outer) {
		return
	}
	for _, f := range w.outer {
		if _, kept := w.header[f.name]; kept {
			continue
		}
		if w.interim { // httputil.ReverseProxy clears the headers after a 1xx
			to[f.name] = f.values
		} else {
			delete(to, f.name)
		}
	}
}

// copyChanged returns how many of the outer headers it left, since the handler has not touched them.
func (w *writer) copyChanged(to http.Header) (untouched int) {
	for name, values := range w.header {
		same := func(f headerField) bool { return f.name == name && slices.Equal(f.values, values) }
		if !w.interim && slices.ContainsFunc(w.outer, same) {
			untouched++
		} else {
			to[name] = values
		}
	}
	return untouched
}

func (w *writer) copyTrailers() {
	announced := w.header["Trailer"]
	for name, values := range w.header {
		if strings.HasPrefix(name, http.TrailerPrefix) || httpguts.HeaderValuesContainsToken(announced, name) {
			w.to.Header()[name] = values
		}
	}
}
