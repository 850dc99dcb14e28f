package main

import (
	"io"
	"net/http"
	"strings"
)

// downCarrier stands for the network and another company's service, on one of its bad days.
type downCarrier struct{}

func (downCarrier) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: io.NopCloser(strings.NewReader("down for maintenance\n"))}, nil
}
