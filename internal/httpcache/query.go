package httpcache

import (
	"crypto/sha256"
	"net/http"
)

// Query is the body of a request that only reads: a QUERY (RFC 10008), or a POST that its route declares to be one.
type Query struct {
	Body []byte
	// Whole says that Body is all of it. Otherwise the request bypasses the cache.
	Whole bool
}

// digest stands in the key for the body, and for the headers that say how to read it.
func (q *Query) digest(r *http.Request) string {
	described := appendText(nil, r.Method)
	for _, name := range [...]string{"Content-Type", "Content-Encoding", "Content-Language"} {
		for _, line := range r.Header[name] {
			described = appendText(described, line)
		}
		described = append(described, 0)
	}
	sum := sha256.New()
	sum.Write(described)
	sum.Write(q.Body)
	return string(sum.Sum(nil))
}
