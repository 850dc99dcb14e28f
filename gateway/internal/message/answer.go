package message

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"

	"github.com/snowshed/snowshed/internal/httpx"
)

// OmittedHeader marks a stored answer whose body was too large to keep, or was cut off.
const OmittedHeader = "Snowshed-Body"

// Answer is a response, kept to be sent again.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
}

// Encode is undone by DecodeAnswer.
func (a Answer) Encode() []byte {
	return append(Fields{}.Add(strconv.Itoa(a.Status)).AddHeader(a.Header), a.Body...)
}

// DecodeAnswer returns an Answer that shares its body with data.
func DecodeAnswer(data []byte) Answer {
	f := Fields(data)
	a := Answer{Status: f.NextInt(), Header: f.NextHeader()}
	a.Body = f
	return a
}

// WithoutBody returns a copy that has no body, and says so.
func (a Answer) WithoutBody() Answer {
	h := http.Header{}
	maps.Copy(h, a.Header)
	for _, name := range []string{"Content-Type", "Content-Encoding", "Content-Digest", "Etag"} {
		delete(h, name)
	}
	h.Set(OmittedHeader, "omitted")
	return Answer{Status: a.Status, Header: h}
}

// Send writes the answer.
func (a Answer) Send(w http.ResponseWriter) {
	maps.Copy(w.Header(), a.Header)
	w.WriteHeader(a.Status)
	if len(a.Body) > 0 {
		_, _ = w.Write(a.Body) // a client that has left needs nothing more
	}
}

// perMessage are the headers that describe one transfer, not the answer.
var perMessage = []string{"Connection", "Content-Length", "Date", "Keep-Alive", "Trailer", "Transfer-Encoding", "Upgrade"}

// A Recorder keeps a copy of a response. It holds the response back until
// Release, unless that is flushed or large, so that the copy can be stored
// before the client can ask again.
type Recorder struct {
	to     http.ResponseWriter // nil if there is no client
	header http.Header
	outer  http.Header
	limit  int

	answer   Answer
	omitted  bool
	released bool
}

// NewRecorder keeps a body of up to limit bytes. to may be nil.
func NewRecorder(to http.ResponseWriter, limit int) *Recorder {
	r := &Recorder{to: to, limit: limit, header: http.Header{}}
	if to != nil {
		r.header, r.outer = to.Header(), to.Header().Clone()
	}
	return r
}

// Header implements http.ResponseWriter.
func (r *Recorder) Header() http.Header { return r.header }

// Unwrap is for http.ResponseController.
func (r *Recorder) Unwrap() http.ResponseWriter { return r.to }

// WriteHeader keeps only what was added to outer middleware's headers, which a repeat gets anew.
func (r *Recorder) WriteHeader(status int) {
	switch {
	case r.answer.Status != 0:
	case !httpx.IsInterim(status):
		r.answer.Status, r.answer.Header = status, http.Header{}
		for name, values := range r.header {
			if name == "Set-Cookie" {
				values = slices.DeleteFunc(slices.Clone(values), func(v string) bool { return slices.Contains(r.outer[name], v) })
			}
			if len(values) > 0 && !slices.Equal(values, r.outer[name]) && !slices.Contains(perMessage, name) {
				r.answer.Header[name] = slices.Clone(values)
			}
		}
	case r.to != nil:
		r.to.WriteHeader(status)
	}
}

// Write hides the loss of the client for as long as there is a copy to finish.
func (r *Recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if !r.omitted && len(r.answer.Body)+len(p) > r.limit {
		r.Release()
		r.omitted, r.answer.Body = true, nil
	}
	if !r.omitted {
		r.answer.Body = append(r.answer.Body, p...)
	}
	if r.released && r.to != nil {
		if n, err := r.to.Write(p); r.omitted {
			return n, err
		}
	}
	return len(p), nil
}

// Flush implements http.Flusher.
func (r *Recorder) Flush() {
	r.WriteHeader(http.StatusOK)
	r.Release()
	if r.to != nil {
		_ = http.NewResponseController(r.to).Flush() // the copy goes on without a client
	}
}

// Hijack leaves nothing to keep.
func (r *Recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if r.to == nil {
		return nil, nil, http.ErrNotSupported
	}
	conn, buffered, err := http.NewResponseController(r.to).Hijack()
	if err == nil {
		r.answer.Status, r.released = http.StatusSwitchingProtocols, true
	}
	return conn, buffered, err
}

// Release sends what has been held back.
func (r *Recorder) Release() {
	if r.released || r.answer.Status == 0 {
		return
	}
	r.released = true
	if r.to != nil {
		Answer{Status: r.answer.Status, Body: r.answer.Body}.Send(r.to)
	}
}

// Status is 0 until there is one.
func (r *Recorder) Status() int { return r.answer.Status }

// Answer returns the copy. whole says that the response was not cut off.
func (r *Recorder) Answer(whole bool) Answer {
	a := r.answer
	if a.Status == 0 { // the server sends a 200 for a handler that says nothing
		silent := Recorder{header: r.header, outer: r.outer}
		silent.WriteHeader(http.StatusOK)
		a = silent.answer
	}
	if r.omitted || !whole {
		return a.WithoutBody()
	}
	return a
}
