package httpcache

import (
	"encoding/binary"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// maxHead bounds the headers of a stored response.
const maxHead = 64 << 10

// headRecord is the fixed part of an encoded head. Each header follows as its name, its
// number of values and those values, with a uvarint length before each text. A change to
// this needs a new entryFormat in package store.
type headRecord struct {
	Status uint16
	Basis  basis
	Age    time.Duration // when it was stored

	// The rest describes the policy and the request that the copy was made under.
	Revision uint64
	// QueryRules is the route's, if they left a parameter out of the key, or else 0.
	QueryRules uint64
	// Accepted is the digest of Accept-Encoding, and Variant that of the other headers in Vary.
	Accepted, Variant rfc9111.Variant
	// Compressible says that the request allowed compression, and AnySite that its scheme and port are not known.
	Compressible, AnySite bool
}

// head is a stored response without its body. Only its stamps change.
type head struct {
	headRecord
	header http.Header
	fields []field // header again, quicker to walk
	// vary lacks Accept-Encoding, which variesOnEncoding stands for.
	vary             []string
	variesOnEncoding bool
	encoding         string
	// ageMatters says that a cache downstream needs its age.
	ageMatters bool
	stamps     atomic.Pointer[hitStamps]
}

type field struct {
	name   string
	values []string
	joint  bool // see isJointList
}

// encodeHead describes a response to the request, whose body is size bytes long.
func (v *lookup) encodeHead(status int, header http.Header, t storage, size int) []byte {
	header = header.Clone()
	rfc9111.StripHopByHop(header)
	delete(header, "Age")
	if header.Get("Date") == "" {
		header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	if status != http.StatusNoContent {
		header.Set("Content-Length", strconv.Itoa(size))
	}

	request := v.r.Header
	vary, _ := varyOf(header)
	record := headRecord{
		Status: uint16(status), Basis: t.basis, Age: t.age, Revision: v.route.revision,
		Accepted: rfc9111.VariantOf(request, onlyEncoding), Variant: rfc9111.VariantOf(request, vary),
		Compressible: rfc9111.AcceptsCompression(request[acceptEncoding]), AnySite: v.anySite,
	}
	if v.ignoresParameter() {
		record.QueryRules = v.route.queryRules
	}
	out, _ := binary.Append(nil, binary.BigEndian, record) // fails only for types of no fixed size
	addText := func(text string) { out = append(binary.AppendUvarint(out, uint64(len(text))), text...) }
	for name, values := range header {
		addText(name)
		out = binary.AppendUvarint(out, uint64(len(values)))
		for _, value := range values {
			addText(value)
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
	h := &head{header: http.Header{}}
	n, err := binary.Decode(data, binary.BigEndian, &h.headRecord)
	in := headReader{rest: data[n:], broken: err != nil || h.Status < 200 || h.Status > 999}
	for len(in.rest) > 0 && !in.broken {
		name := in.text()
		values := make([]string, in.count()) // with no spare room, so that an Add copies
		for i := range values {
			values[i] = in.text()
		}
		h.header[name], h.fields = values, append(h.fields, field{name, values, isJointList(name)})
	}
	if in.broken {
		return nil
	}
	h.ageMatters = hasLifetime(h.header)
	h.vary, h.variesOnEncoding = varyOf(h.header)
	if encoding := strings.Join(h.header["Content-Encoding"], ","); !strings.EqualFold(encoding, "identity") {
		h.encoding = encoding
	}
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
