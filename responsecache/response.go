package responsecache

import (
	"encoding/binary"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/responsecache/internal/rfc9111"
	"github.com/snowshed/snowshed/responsecache/internal/store"
)

// maxHead bounds the headers of a stored response.
const maxHead = 64 << 10

// head is a stored response without its body. Only stamps changes.
type head struct {
	status  int
	basis   basis
	age     time.Duration // when it was stored
	variant rfc9111.Variant
	header  http.Header

	fields []field // header again, quicker to walk
	vary   []string
	stamps atomic.Pointer[hitStamps]
}

type field struct {
	name   string
	values []string
}

// headRecord starts an encoded head. Each header follows as its name, its
// number of values and those values, with a uvarint length before each text.
type headRecord struct {
	Status  uint16
	Basis   basis
	Age     time.Duration
	Variant rfc9111.Variant
}

// encodeHead describes the response to request, whose body is size bytes long.
func encodeHead(status int, header, request http.Header, t terms, size int) []byte {
	header = header.Clone()
	rfc9111.StripHopByHop(header)
	delete(header, "Age")
	if header.Get("Date") == "" {
		header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	if status != http.StatusNoContent {
		header.Set("Content-Length", strconv.Itoa(size))
	}

	record := headRecord{uint16(status), t.basis, t.age, rfc9111.VariantOf(request, rfc9111.VaryNames(header))}
	out, _ := binary.Append(nil, binary.BigEndian, record) // fails only for types of no fixed size
	appendText := func(text string) { out = append(binary.AppendUvarint(out, uint64(len(text))), text...) }
	for name, values := range header {
		appendText(name)
		out = binary.AppendUvarint(out, uint64(len(values)))
		for _, value := range values {
			appendText(value)
		}
	}
	return out
}

// headOf returns nil if e is not a response.
func headOf(e *store.Entry) *head {
	if h, ok := e.Parsed.Load().(*head); ok {
		return h
	}
	h := decodeHead(e.Head)
	e.Parsed.Store(h)
	return h
}

func decodeHead(data []byte) *head {
	var record headRecord
	n, err := binary.Decode(data, binary.BigEndian, &record)
	if err != nil || record.Status < 200 || record.Status > 999 {
		return nil
	}
	h := &head{status: int(record.Status), basis: record.Basis, age: record.Age, variant: record.Variant, header: http.Header{}}
	in := headReader{rest: data[n:]}
	for len(in.rest) > 0 && !in.broken {
		f := field{name: in.text()}
		f.values = make([]string, in.count()) // with no spare room, so that an Add copies
		for i := range f.values {
			f.values[i] = in.text()
		}
		h.header[f.name] = f.values
		h.fields = append(h.fields, f)
	}
	if in.broken {
		return nil
	}
	h.vary = rfc9111.VaryNames(h.header)
	return h
}

type headReader struct {
	rest   []byte
	broken bool
}

// count reads a number that the remaining bytes can account for.
func (r *headReader) count() int {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || n > uint64(len(r.rest)-size) {
		r.broken, r.rest = true, nil
		return 0
	}
	r.rest = r.rest[size:]
	return int(n)
}

func (r *headReader) text() string {
	n := r.count()
	text := string(r.rest[:n])
	r.rest = r.rest[n:]
	return text
}

func (h *head) matches(r *http.Request) bool {
	return len(h.vary) == 0 || h.variant == rfc9111.VariantOf(r.Header, h.vary)
}
