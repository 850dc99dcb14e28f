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

// head is a stored response without its body. Only its stamps change.
type head struct {
	status  int
	basis   basis
	age     time.Duration // when it was stored
	variant rfc9111.Variant
	header  http.Header
	madeUnder

	fields []field // header again, quicker to walk
	vary   []string
	// plainVary is vary without Accept-Encoding.
	plainVary []string
	encoding  string
	// ageMatters says that a cache downstream needs its age.
	ageMatters bool
	stamps     atomic.Pointer[hitStamps]
}

type field struct {
	name   string
	values []string
	kind   fieldKind
}

// fieldKind marks the fields that are not simply copied.
type fieldKind uint8

const (
	jointField fieldKind = 1 << iota
	lengthField
	dateField
)

func kindOf(name string) fieldKind {
	switch {
	case isJointList(name):
		return jointField
	case name == "Content-Length":
		return lengthField
	case name == "Date":
		return dateField
	}
	return 0
}

// An encoded head is headVersion, a madeUnder and a headRecord. Each header follows
// as its name, its number of values and those values, with a uvarint length before each text.
const headVersion = 0xf2

type headRecord struct {
	Status  uint16
	Basis   basis
	Age     time.Duration
	Variant rfc9111.Variant
}

// madeUnder describes the policy and the request that a copy was made under.
type madeUnder struct {
	Revision uint64
	// QueryRules is the route's, if they left a parameter out of the key, or else 0.
	QueryRules uint64
	// Accepted is the digest of Accept-Encoding, and Compressible says that it allowed compression.
	Accepted     rfc9111.Variant
	Compressible bool
	// AnySite says that the request's scheme and port are not known.
	AnySite bool
}

// encodeHead describes the response to request, whose body is size bytes long.
func encodeHead(status int, header, request http.Header, t storage, under madeUnder, size int) []byte {
	header = header.Clone()
	rfc9111.StripHopByHop(header)
	delete(header, "Age")
	if header.Get("Date") == "" {
		header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	if status != http.StatusNoContent {
		header.Set("Content-Length", strconv.Itoa(size))
	}

	under.Accepted, under.Compressible = rfc9111.VariantOf(request, onlyEncoding), rfc9111.AcceptsCompression(request[acceptEncoding])
	record := headRecord{uint16(status), t.basis, t.age, rfc9111.VariantOf(request, withoutEncoding(rfc9111.VaryNames(header)))}
	out, _ := binary.Append([]byte{headVersion}, binary.BigEndian, under) // fails only for types of no fixed size
	out, _ = binary.Append(out, binary.BigEndian, record)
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
	if len(data) == 0 || data[0] != headVersion {
		return nil
	}
	var under madeUnder
	n, err := binary.Decode(data[1:], binary.BigEndian, &under)
	if err != nil {
		return nil
	}
	data = data[1+n:]
	var record headRecord
	n, err = binary.Decode(data, binary.BigEndian, &record)
	if err != nil || record.Status < 200 || record.Status > 999 {
		return nil
	}
	h := &head{status: int(record.Status), basis: record.Basis, age: record.Age, variant: record.Variant, header: http.Header{}}
	h.madeUnder = under
	in := headReader{rest: data[n:]}
	for len(in.rest) > 0 && !in.broken {
		f := field{name: in.text()}
		f.values = make([]string, in.count()) // with no spare room, so that an Add copies
		for i := range f.values {
			f.values[i] = in.text()
		}
		h.header[f.name], f.kind = f.values, kindOf(f.name)
		h.fields = append(h.fields, f)
	}
	if in.broken {
		return nil
	}
	h.ageMatters = hasLifetime(h.header)
	h.vary, h.encoding = rfc9111.VaryNames(h.header), strings.Join(h.header["Content-Encoding"], ",")
	h.plainVary = withoutEncoding(h.vary)
	if strings.EqualFold(h.encoding, "identity") {
		h.encoding = ""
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
