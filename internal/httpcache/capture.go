package httpcache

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

	"github.com/snowshed/snowshed/internal/httpcache/bodies"
	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpx"
)

type captureMode int

const (
	undecided captureMode = iota
	buffering             // it may be stored; nothing has been sent
	relaying              // it goes to the client as it comes
	answered              // the client has had a 304, or the fill has ended
	replacing             // it is a 5xx, and a stale copy will stand in
)

// capture is the ResponseWriter of a fill. It holds back a response that may
// be stored, so that a slow client delays nobody else, and passes on any other.
type capture struct {
	fill *Fill
	// ctx is the handler's, if its response may be stored.
	ctx       context.Context
	cancel    func()
	previous  *head // what is being revalidated
	requested time.Time

	// The handler sees the headers of outer middleware, as it would without a
	// cache, but only its own are stored.
	header, outer, own http.Header

	mode        captureMode
	relaying    chan struct{}
	status      int
	storage     storage
	body        []byte
	reserved    int  // of the budget for buffers
	lost        bool // the client was too slow to get what had been buffered
	revalidated bool
	tags        tagList
}

func (f *Fill) newCapture() *capture {
	c := &capture{fill: f, requested: time.Now(), relaying: make(chan struct{})}
	c.outer = f.w.Header().Clone()
	c.header = maps.Clone(c.outer)
	if previous := f.load.Previous; previous != nil && f.Stores && f.content == "" && headOf(previous).mayRevalidate(f.r.Header) {
		c.previous = headOf(previous)
	}
	return c
}

func (c *capture) Header() http.Header {
	if c.mode == relaying { // for trailers
		return c.fill.w.Header()
	}
	return c.header
}

func (c *capture) WriteHeader(status int) {
	if c.mode != undecided {
		return
	}
	if httpx.IsInterim(status) {
		c.sendInterim(status)
		return
	}
	c.fill.status, c.status, c.own = status, status, c.handlerHeaders()
	c.tags.addFrom(c.own)
	if status == http.StatusNotModified && c.previous != nil {
		c.status, c.own, c.revalidated = int(c.previous.Status), rfc9111.Freshen(c.previous.header, c.own), true
		c.body = c.fill.load.Previous.Body
		c.tags.addHashed(c.fill.load.Previous.Tags)
	}

	policy := &c.fill.route.policy
	c.fill.route.varyOnOrigin(c.own)
	c.withdrawPrevious()
	var storable bool
	c.storage, storable = c.fill.storageFor(c.status, c.own, c.requested)
	length, _ := strconv.ParseInt(c.own.Get("Content-Length"), 10, 64)
	switch {
	case status >= http.StatusInternalServerError && c.fill.HasCopy:
		c.mode = replacing
	case !c.fill.Stores:
		c.relay("", false)
	case !storable, policy.markedPersonal(c.fill.owner, c.header, c.outer):
		c.relay("not-storable", isAboutTheURL(c.status))
	case c.fill.mayAnswerIgnored(c.status):
		c.relay("ignored-parameter", false)
	case length > policy.MaxSize:
		c.relay("too-large", true)
	case !c.revalidated && !c.reserve(int(length)):
		c.relay("no-room", false)
	default:
		c.mode = buffering
	}
}

// sendInterim passes on a 1xx response, whose headers must not reach the final one.
func (c *capture) sendInterim(status int) {
	f := c.fill
	if f.background || !f.r.ProtoAtLeast(1, 1) {
		return
	}
	header := f.w.Header()
	before := maps.Clone(header)
	for name, values := range c.handlerHeaders() {
		setField(header, name, values)
	}
	delete(header, tagsHeader)
	f.w.WriteHeader(status)
	clear(header)
	maps.Copy(header, before)
}

// handlerHeaders tells a value that the handler set from an equal outer one by its address.
func (c *capture) handlerHeaders() http.Header {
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
		f.load.Fail(f.ctx, ErrServerError)
	} else {
		f.load.Unshareable(f.ctx, lasting)
	}
	c.mode = relaying
	f.sent.Store(true)
	close(c.relaying)
	body := c.takeBody()
	if f.background {
		return
	}

	header := f.w.Header()
	for name, values := range c.own {
		setField(header, name, values)
	}
	status := f.cacheStatus()
	if why != "" {
		status += "; detail=" + why
	}
	f.route.addStatus(header, status)

	switch {
	case c.status == http.StatusOK && f.Stores && rfc9111.NotModified(f.r.Header, c.own):
		c.mode = answered
		sendNotModified(f.w)
	case c.status != http.StatusSwitchingProtocols || why != "upgrade":
		f.w.WriteHeader(c.status)
		if len(*body) > 0 {
			c.lost = f.route.cache.bodies.Send(f.w, f.clientFor(len(*body)), body) != nil
		}
	}
}

func (c *capture) Write(p []byte) (int, error) {
	c.WriteHeader(http.StatusOK)
	if c.revalidated {
		return len(p), nil
	}
	switch size := len(c.body) + len(p); {
	case c.mode != buffering:
	case int64(size) > c.fill.route.policy.MaxSize:
		c.relay("too-large", true)
	case !c.reserve(size):
		c.relay("no-room", false)
	}
	switch c.mode {
	case relaying:
		if c.lost {
			return 0, bodies.ErrLost
		}
		return c.fill.w.Write(p)
	case buffering:
		c.body = append(c.body, p...)
	default:
	}
	return len(p), nil
}

// reserve makes room in the buffer for a body of size bytes, if the budget has it.
func (c *capture) reserve(size int) bool {
	if size <= c.reserved {
		return true
	}
	size = max(size, min(2*c.reserved, int(c.fill.route.policy.MaxSize)))
	if !c.fill.route.cache.bodies.Grow(c.reserved, size) {
		return false
	}
	c.body, c.reserved = append(make([]byte, 0, size), c.body...), size
	return true
}

// takeBody empties the buffer.
func (c *capture) takeBody() *[]byte {
	body := new(c.body)
	c.fill.route.cache.bodies.Free(c.reserved)
	c.body, c.reserved = nil, 0
	return body
}

// release ends the handler's context, and ignores whatever it writes from now on.
func (c *capture) release() {
	c.takeBody()
	if c.mode != relaying {
		c.mode = answered
	}
	if c.cancel != nil {
		c.cancel()
	}
}

// Flush ends the buffering only for a stream.
func (c *capture) Flush() {
	c.WriteHeader(http.StatusOK)
	if c.mode == buffering && c.isLive() {
		c.relay("stream", true)
	}
	if c.mode == relaying {
		_ = http.NewResponseController(c.fill.w).Flush() // a failure shows in the next Write
	}
}

func (c *capture) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if c.mode == undecided || c.mode == buffering {
		c.fill.status, c.status = http.StatusSwitchingProtocols, http.StatusSwitchingProtocols
		c.relay("upgrade", true)
	}
	return http.NewResponseController(c.fill.w).Hijack()
}

// Unwrap lets a ResponseController reach the connection's deadlines.
func (c *capture) Unwrap() http.ResponseWriter { return c.fill.w }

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
