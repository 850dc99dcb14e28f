package deferred

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/message"
)

// request is an HTTP request as the server got it.
type request struct {
	method, target, host, peer string
	// path is the one that the gateway saw, which outer middleware may have rewritten.
	path   string
	secure bool
	header http.Header
	body   []byte
}

func capture(r *http.Request, body message.Body) request {
	c := request{
		method: r.Method, target: cmp.Or(r.RequestURI, r.URL.RequestURI()), host: r.Host, peer: r.RemoteAddr,
		path: r.URL.EscapedPath(), secure: r.TLS != nil, header: r.Header.Clone(), body: body.Bytes,
	}
	if body.Decoded {
		delete(c.header, "Content-Encoding")
	}
	return c
}

// AcceptedHeader tells a backend when a replayed write got its 202. CGI and its heirs take AcceptedAlias for the same.
const AcceptedHeader, AcceptedAlias = "Snowshed-Accepted", "Snowshed_accepted"

// RemoveAccepted removes what a client has sent under either name.
func RemoveAccepted(h http.Header) {
	delete(h, AcceptedHeader)
	delete(h, AcceptedAlias)
}

// build returns the request with which to replay c.
func (c request) build(ctx context.Context, accepted time.Time) (*http.Request, error) {
	u, err := url.ParseRequestURI(c.target)
	if err != nil {
		return nil, err
	}
	r := (&http.Request{
		Method: c.method, URL: u, RequestURI: c.target, Host: c.host, RemoteAddr: c.peer, Header: c.header,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Body: http.NoBody, ContentLength: int64(len(c.body)),
	}).WithContext(ctx)
	// Without Accept-Encoding the answer suits whoever fetches the receipt.
	for _, name := range []string{"Accept-Encoding", "Connection", "Content-Length", "Expect", "Http2-Settings", "Upgrade"} {
		delete(r.Header, name)
	}
	RemoveAccepted(r.Header)
	r.Header.Set(AcceptedHeader, accepted.UTC().Format(http.TimeFormat))
	if len(c.body) > 0 {
		r.Body = io.NopCloser(bytes.NewReader(c.body))
		r.Header.Set("Content-Length", strconv.Itoa(len(c.body)))
	}
	if PrefersAsync(r) { // that has been honoured
		others := slices.DeleteFunc(strings.Split(strings.Join(r.Header["Prefer"], ","), ","), isAsync)
		delete(r.Header, "Prefer")
		if len(others) > 0 {
			r.Header.Set("Prefer", strings.TrimSpace(strings.Join(others, ",")))
		}
	}
	if c.secure {
		r.TLS = &tls.ConnectionState{HandshakeComplete: true, ServerName: (&url.URL{Host: c.host}).Hostname()}
	}
	return r, nil
}

// stored is the content of a journal entry.
type stored struct {
	repeatable bool
	accepted   time.Time
	// tried says that its handler had it before it was stored.
	tried     bool
	token     string
	identity  []byte
	maxAnswer int
	request   request
}

func (s stored) encode() []byte {
	r := s.request
	f := message.Fields{}.Add(strconv.FormatInt(s.accepted.Unix(), 10), strconv.FormatBool(s.tried))
	f = f.Add(s.token, string(s.identity), strconv.Itoa(s.maxAnswer), r.method, r.target, r.host, r.peer, r.path, strconv.FormatBool(r.secure))
	return append(f.AddHeader(r.header), r.body...)
}

func decode(f message.Fields, repeatable bool) stored {
	accepted, _ := strconv.ParseInt(f.Next(), 10, 64)
	s := stored{repeatable: repeatable, accepted: time.Unix(accepted, 0), tried: f.Next() == "true"}
	return decodeRequest(f, s)
}

// decodeRequest fills in the rest of s, which is all that the first format holds.
func decodeRequest(f message.Fields, s stored) stored {
	s.token, s.identity, s.maxAnswer = f.Next(), []byte(f.Next()), f.NextInt()
	s.request = request{method: f.Next(), target: f.Next(), host: f.Next(), peer: f.Next(), path: f.Next(), secure: f.Next() == "true", header: f.NextHeader()}
	s.request.body = f
	return s
}
