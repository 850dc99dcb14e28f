package chain

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/idempotency"
	"github.com/snowshed/snowshed/gateway/internal/message"
)

// write is what idempotency and defer know of a request whose body is in memory. Its methods work on nil.
type write struct {
	content message.Body
	// key is the client's, or "". With it, id says whose write this is, and which.
	key string
	id  idempotency.Write

	// claim is held while the write runs under its key, and recorder copies the answer.
	claim    *idempotency.Claim
	recorder *message.Recorder

	// entry is the write as the journal would hold it. It is nil if it cannot be replayed.
	entry *deferred.Write
	// behindBacklog says that earlier writes of its order wait in the journal.
	behindBacklog bool
	// formPage is the page of the HTML form from which a browser sent it, or "".
	formPage string
}

func (w *write) hasClaim() bool        { return w != nil && w.claim != nil }
func (w *write) isBehindBacklog() bool { return w != nil && w.behindBacklog }

// protectsWrite is false for a replay, which has been through these steps once.
func (q *run) protectsWrite() bool {
	rt := q.route
	return (rt.Idempotency != nil || rt.Defer != nil) && rt.Mode != Off && !q.reads() && q.origin == Client
}

// readWrite reads the key and the body of a write that may have to be compared or stored.
func (q *run) readWrite() *refusal {
	if !q.protectsWrite() {
		return nil
	}
	rt, r := q.route, q.client.HTTP
	key, err := message.Key(r)
	switch {
	case err != nil:
		return rejection(http.StatusBadRequest, "The Idempotency-Key header must be one value of 1 to 255 printable ASCII characters.")
	case key == "" && rt.Idempotency != nil && rt.Idempotency.Required:
		return rejection(http.StatusBadRequest, "This request needs an Idempotency-Key header.")
	case rt.Mode != Enforce, key == "" && rt.Defer == nil:
		return nil
	}

	limit := cmp.Or(rt.Defer, &Deferral{}).MaxBody
	if rt.Idempotency != nil && key != "" {
		limit = min(cmp.Or(limit, rt.Idempotency.MaxBody), rt.Idempotency.MaxBody)
	}
	content, err := q.engine.buffers.Read(q.w, r, q.client.Caller(), limit, max(rt.Timeout, rt.IdleTimeout, earlyBodyTimeout))
	switch {
	case errors.Is(err, message.ErrTooLarge):
		return rejection(http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is too large. This route takes %d bytes at most.", limit))
	case errors.Is(err, message.ErrTooSlow):
		return rejection(http.StatusRequestTimeout, "The body did not arrive in time.")
	case errors.Is(err, message.ErrNoRoom):
		return &refusal{reason: admit.QueueFull}
	case err != nil:
		return rejection(http.StatusBadRequest, "The body could not be read.")
	}
	q.write = &write{content: content, key: key}
	if key != "" {
		q.write.id = idempotency.Identify(&q.client, rt.Match.Shape(), key, content, rt.Policy.Credentials)
	}
	return nil
}

// finishWrite keeps the write's answer for its repeats, and frees its body.
func (q *run) finishWrite() {
	w := q.write
	if w == nil {
		return
	}
	defer q.engine.buffers.Release(&w.content)
	q.tellJournal()
	if w.claim != nil {
		q.remember()
	}
}
