package responsecache

import (
	"bufio"
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/responsecache/internal/rfc9111"
	"github.com/snowshed/snowshed/responsecache/internal/store"
)

type captureMode int

const (
	undecided captureMode = iota
	buffering             // it may be stored; nothing has been sent
	relaying              // it goes to the client as it comes
	answered              // the client has had a 304
	replacing             // it is a 5xx, and a stale copy will stand in
)

// capture is the ResponseWriter of a fill. It holds back a response that may
// be stored, so that a slow client delays nobody else, and passes on any other.
type capture struct {
	fill      *fill
	ctx       context.Context
	attempt   *store.Attempt
	previous  *head // what is being revalidated
	readOnly  bool
	requested time.Time

	// The handler sees the headers of outer middleware, as it would without a
	// cache, but only its own are stored.
	header, outer, own http.Header

	mode        captureMode
	relaying    chan struct{}
	status      int
	terms       terms
	body        []byte
	revalidated bool
	tags        tagList
}

func (f *fill) newCapture(ctx context.Context, attempt *store.Attempt) *capture {
	c := &capture{fill: f, ctx: ctx, attempt: attempt, requested: time.Now(), relaying: make(chan struct{})}
	c.outer = f.client.Header().Clone()
	c.header = maps.Clone(c.outer)
	if attempt.Previous == nil {
		return c
	}
	if f.visit != nil && f.visit.forwarded != forwardReason(true, false) {
		f.visit.forwarded = "fwd=stale"
	}
	if h := headOf(attempt.Previous); h.status == http.StatusOK && rfc9111.HasValidator(h.header) {
		c.previous = h
	}
	return c
}

func (c *capture) Header() http.Header {
	if c.mode == relaying { // for trailers
		return c.fill.client.Header()
	}
	return c.header
}

func (c *capture) WriteHeader(status int) {
	if c.mode != undecided || httpx.IsInterim(status) {
		return
	}
	c.fill.forward()
	c.fill.status, c.status, c.own = status, status, c.handlersOwn()
	c.tags.addFrom(c.own)
	if status == http.StatusNotModified && c.previous != nil {
		c.status, c.own, c.revalidated = c.previous.status, rfc9111.Freshen(c.previous.header, c.own), true
		c.body = c.attempt.Previous.Body
		c.tags.addHashed(c.attempt.Previous.Tags)
	}

	policy := &c.fill.route.policy
	var storable bool
	c.terms, storable = policy.judge(c.status, c.own, c.requested)
	length, _ := strconv.ParseInt(c.own.Get("Content-Length"), 10, 64)
	switch {
	case status >= http.StatusInternalServerError && c.attempt.HasCopy:
		c.mode = replacing
	case c.readOnly:
		c.relay("", false)
	case !storable, policy.markedPersonal(c.header):
		c.relay("not-storable", speaksForTheResource(c.status))
	case length > policy.MaxSize:
		c.relay("too-large", true)
	default:
		c.mode = buffering
	}
}

// speaksForTheResource tells an answer about the URL from one about this request.
func speaksForTheResource(status int) bool {
	if status == http.StatusNotModified {
		return false
	}
	return status < http.StatusBadRequest || status == http.StatusNotFound || status == http.StatusGone
}

// handlersOwn tells a value that the handler set from an equal outer one by its address.
func (c *capture) handlersOwn() http.Header {
	own := http.Header{}
	for name, values := range c.header {
		outer := c.outer[name]
		switch {
		case len(outer) > 0 && len(values) == len(outer) && &values[0] == &outer[0]:
			continue
		case len(outer) > 0 && len(values) > len(outer) && slices.Equal(values[:len(outer)], outer):
			values = values[len(outer):]
		}
		name = http.CanonicalHeaderKey(name)
		own[name] = append(own[name], values...)
	}
	return own
}

// relay lets the waiters go and sends the client what there is so far.
func (c *capture) relay(why string, lasting bool) {
	f := c.fill
	if c.status >= http.StatusInternalServerError {
		c.attempt.Fail(c.ctx, ErrServerError)
	} else {
		c.attempt.Unshareable(c.ctx, lasting)
	}
	c.mode = relaying
	f.sent.Store(true)
	close(c.relaying)
	if f.visit == nil {
		return
	}

	header := f.client.Header()
	for name, values := range c.own {
		setField(header, name, values)
	}
	status := f.visit.forwarded + "; fwd-status=" + strconv.Itoa(f.status)
	if why != "" {
		status += "; detail=" + why
	}
	addStatus(header, status)

	switch {
	case c.status == http.StatusOK && !c.readOnly && rfc9111.NotModified(f.request.Header, c.own):
		c.mode = answered
		sendNotModified(f.client)
	case c.status != http.StatusSwitchingProtocols || why != "upgrade":
		f.client.WriteHeader(c.status)
		if len(c.body) > 0 {
			_, _ = f.client.Write(c.body) // a failure shows in the next Write
		}
	}
	c.body = nil
}

func (c *capture) Write(p []byte) (int, error) {
	c.WriteHeader(http.StatusOK)
	if c.revalidated {
		return len(p), nil
	}
	if c.mode == buffering && int64(len(c.body)+len(p)) > c.fill.route.policy.MaxSize {
		c.relay("too-large", true)
	}
	switch c.mode {
	case relaying:
		return c.fill.client.Write(p)
	case buffering:
		c.body = append(c.body, p...)
	default:
	}
	return len(p), nil
}

// Flush does not end the buffering: proxies flush every response of unknown length.
func (c *capture) Flush() {
	if c.WriteHeader(http.StatusOK); c.mode == relaying {
		_ = http.NewResponseController(c.fill.client).Flush() // a failure shows in the next Write
	}
}

func (c *capture) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if c.mode == undecided || c.mode == buffering {
		c.fill.status, c.status = http.StatusSwitchingProtocols, http.StatusSwitchingProtocols
		c.relay("upgrade", true)
	}
	return http.NewResponseController(c.fill.client).Hijack()
}

// Unwrap lets a ResponseController reach the connection's deadlines.
func (c *capture) Unwrap() http.ResponseWriter { return c.fill.client }

// trailers are those that the handler put in the header map that it first saw.
func (c *capture) trailers() http.Header {
	var trailers http.Header
	announced := slices.Collect(rfc9111.Members(c.own["Trailer"]))
	for name, values := range c.header {
		if strings.HasPrefix(name, http.TrailerPrefix) ||
			slices.ContainsFunc(announced, func(trailer string) bool { return strings.EqualFold(trailer, name) }) {
			if trailers == nil {
				trailers = http.Header{}
			}
			trailers[name] = values
		}
	}
	return trailers
}

func (c *capture) forward()      { c.fill.forward() }
func (c *capture) hasSent() bool { return c.fill.sent.Load() }

func (c *capture) giveUp(err error) Answer {
	f := c.fill
	c.attempt.Fail(c.ctx, err)
	if f.visit == nil {
		return Answer{}
	}
	result, err := c.attempt.StandIn(err)
	answer, _ := f.visit.respond(f, result, err)
	if answer.Status != 0 {
		_ = http.NewResponseController(f.client).Flush() // the server would wait for the handler
	}
	f.early = &answer
	return answer
}
