package charge

import (
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/topclients"
)

// longCall is the length from which every call is counted. A sample would miss a client with a few long ones.
const longCall = time.Millisecond

// Top keeps the heaviest clients. A request counts for its caller, and for its
// credential if a limit has read one.
type Top struct {
	started                                     time.Time
	requests, refused, wouldRefuse, backendTime ranking
}

type ranking struct {
	topclients.Sampler
	topclients.Table
}

// NewTop returns an empty Top.
func NewTop() *Top { return &Top{started: time.Now()} }

// names is a set of the ways in which a request can be named.
type names uint8

const (
	byAddress names = 1 << iota
	byIdentity
	byCredential

	allNames = byAddress | byIdentity | byCredential
)

// noteRequest counts a request under the names that earlier mounts did not know.
func (t *Top) noteRequest(rc *Receipt, from *client.Request, identified bool) {
	known := byAddress
	if identified {
		known = byIdentity
	}
	if rc.credential != "" {
		known |= byCredential
	}
	if fresh := known &^ rc.counted; fresh != 0 && !t.requests.Skip() {
		now := time.Since(t.started)
		t.requests.add(now, "", t.requests.Weight(now), rc, from, fresh)
	}
	rc.counted |= known
}

// NoteRefusal counts a request that the gateway turned away, or in shadow would have. limit may be empty.
func (t *Top) NoteRefusal(rc *Receipt, from *client.Request, limit string) {
	list := &t.wouldRefuse
	if rc.set == Real {
		list, limit = &t.refused, ""
	}
	if !list.Skip() {
		now := time.Since(t.started)
		list.add(now, limit, list.Weight(now), rc, from, allNames)
	}
}

// NoteCall counts the time that a request spent in a backend.
func (t *Top) NoteCall(rc *Receipt, from *client.Request, backend string, took time.Duration) {
	if took < longCall && t.backendTime.Skip() {
		return
	}
	now, weight := time.Since(t.started), int64(took)
	if took < longCall {
		weight *= t.backendTime.Weight(now)
	}
	t.backendTime.add(now, backend, weight, rc, from, allNames)
}

func (r *ranking) add(now time.Duration, scope string, weight int64, rc *Receipt, from *client.Request, under names) {
	var room [client.MaxName]byte
	if under&^byCredential != 0 {
		r.Add(now, scope, from.AppendCallerName(room[:0]), weight)
	}
	if under&byCredential != 0 && rc.credential != "" {
		r.Add(now, scope, client.AppendKeyName(room[:0], rc.credential), weight)
	}
}

// Lists returns the n heaviest clients by each measure. In wouldRefuse, Scope is
// the limit. In backendTime it is the backend, and Weight is a duration.
func (t *Top) Lists(n int) (requests, refused, wouldRefuse, backendTime []topclients.Client) {
	now := time.Since(t.started)
	return t.requests.Top(now, n), t.refused.Top(now, n), t.wouldRefuse.Top(now, n), t.backendTime.Top(now, n)
}
