package httpcache_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

// step is one request through a proxy, three seconds after the one before.
// Headers are separated by "|". The origin's body is the number of its call.
type step struct {
	method, path, sends string
	originStatus        int
	originSends         string
	originGets          string

	status      int
	body, wants string
}

const (
	hangsUp, cutsOff = -1, -2
	// A bubble's clock starts at the year 2000.
	yesterday, tomorrow = "Fri, 31 Dec 1999 00:00:00 GMT", "Sun, 02 Jan 2000 00:00:00 GMT"
	cc                  = "Cache-Control: "
	lasting, brief      = cc + "max-age=600", cc + "max-age=1"
	tagged, dated       = `|Etag: "a"`, "|Last-Modified: " + yesterday
)

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '|' })
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func play(t *testing.T, name string, script ...step) {
	inBubble(t, name, func(t *testing.T) {
		var now step
		calls := 0
		proxy := &httputil.ReverseProxy{
			Rewrite: func(*httputil.ProxyRequest) {}, ErrorLog: log.New(io.Discard, "", 0),
			Transport: transport(func(r *http.Request) (*http.Response, error) {
				calls++
				wantHeaders(t, r.Header, lines(now.originGets)...)
				response := &http.Response{StatusCode: cmp.Or(now.originStatus, 200), Header: http.Header{}, Body: io.NopCloser(strings.NewReader(fmt.Sprint(calls)))}
				addLines(response.Header, lines(now.originSends))
				switch now.originStatus {
				case hangsUp:
					return nil, errors.New("connection closed")
				case cutsOff:
					response.StatusCode, response.Body = 200, io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
				case 204, 304:
					response.Body = http.NoBody
				}
				return response, nil
			}),
		}
		h := newSite(t, policy{}, nil).middleware(proxy)
		for _, now = range script {
			r := request(now.method, cmp.Or(now.path, "/a"), lines(now.sends)...)
			// Only under a server does the proxy abort a response that was cut off.
			got := serve(h, r.WithContext(context.WithValue(r.Context(), http.ServerContextKey, &http.Server{})))
			if now.body != "" || now.status != 0 {
				want(t, cmp.Or(now.status, 200), now.body, got)
			}
			wantHeaders(t, got.Header(), lines(now.wants)...)
			time.Sleep(3 * time.Second)
		}
	})
}

func TestRFC9111Freshness(t *testing.T) {
	for body, responses := range map[string][]string{
		"1": { // reused
			lasting, cc + "MAX-AGE=600", cc + "max-age=000600", cc + `max-age="600"`, cc + "max-age=99999999999999999999",
			cc + "s-maxage=600", brief + ", s-maxage=600", brief + "|" + cc + "s-maxage=600", cc + "novel, max-age=600",
			cc + `novel="max-age=1, private", max-age=600`, lasting + ", must-revalidate", lasting + ", must-understand",
			lasting + "|Expires: " + yesterday, lasting + "|Expires: 0", lasting + "|Pragma: no-cache", lasting + "|Date: junk",
			lasting + "|Age: 590", lasting + "|Age: old", lasting + "|Age: -900", lasting + "|Age: 900.0", lasting + "|Age: 0, 900",
			lasting + "|Age: 0|Age: 900", "Expires: " + tomorrow, "Expires: " + strings.ToLower(tomorrow), "Expires: " + tomorrow + "|Date: junk",
			"Expires: Sunday, 02-Jan-00 00:00:00 GMT", "Expires: Sun Jan  2 00:00:00 2000", "Expires: Fri, 31 Dec 9999 00:00:00 GMT",
		},
		"2": { // not reused
			"", brief, cc + "max-age=0", cc + "max-age=-600", cc + "max-age='600'", cc + "max-age =600", cc + "max-age=600s",
			lasting + ", s-maxage=1", cc + "s-maxage=1|" + lasting, brief + ", max-age=600", cc + `novel="max-age=600", max-age=1`,
			lasting + ", No-Store", lasting + ", no-cache", lasting + ", private", lasting + `, novel="open, no-store`,
			cc + "max-age=0|Expires: " + tomorrow, lasting + "|Age: 598", lasting + "|Age: 900, 0", lasting + "|Age: 900|Age: 0",
			lasting + "|Age: 2147483649", lasting + "|Date: " + yesterday, "Expires: " + yesterday, "Expires: 0",
			"Expires: " + tomorrow + "|Date: " + tomorrow, "Expires: " + tomorrow + "|Age: 90000", "Expires: " + tomorrow + "|Expires: " + tomorrow,
			"Expires: Sun, 02 Jan 2000 00:00:00 UTC", "Expires: Sun, 02 Jan 00 00:00:00 GMT", "Expires: Sun 02 Jan 2000 00:00:00 GMT",
			"Expires: Sun, 02  Jan 2000 00:00:00 GMT", "Expires: Sun, 02-Jan-2000 00:00:00 GMT", "Expires: Sun, 02 Jan 2000 0:00:00 GMT",
			lasting + "|Vary: *, *", lasting + "|Vary: , *", lasting + "|Vary: A|Vary: *",
		},
	} {
		for _, response := range responses {
			play(t, response, step{originSends: response}, step{body: body})
		}
	}
	play(t, "Age grows and Date stays", step{originSends: lasting + "|Age: 30|Date: Sat, 01 Jan 2000 00:00:00 GMT"},
		step{body: "1", wants: "Age: 33|Date: Sat, 01 Jan 2000 00:00:00 GMT|Cache-Status: snowshed; hit; ttl=567"})
	play(t, "fields of the connection", step{originSends: lasting + "|Connection: X-Hop|X-Hop: 1|Keep-Alive: 5|Proxy-Authenticate: a|X-End: 1|Cache-Status: inner"},
		step{body: "1", wants: "Connection:|X-Hop:|Keep-Alive:|Proxy-Authenticate:|X-End: 1|Cache-Status: inner, snowshed; hit; ttl=597"})
}

func TestRFC9111Statuses(t *testing.T) {
	for _, status := range []int{203, 299, 301, 302, 303, 307, 308, 400, 404, 410, 499, 500, 502, 503, 504, 599} {
		play(t, fmt.Sprint(status, " fresh"), step{originStatus: status, originSends: lasting}, step{status: status, body: "1"})
		play(t, fmt.Sprint(status, " stale"), step{originStatus: status, originSends: brief}, step{body: "2"})
		play(t, fmt.Sprint(status, " unstated"), step{originStatus: status, originSends: dated}, step{body: "2"})
	}
	play(t, "204", step{originStatus: 204, originSends: lasting}, step{status: 204})
	play(t, "206", step{sends: "Range: bytes=0-0", originStatus: 206, originSends: lasting}, step{body: "2"})
	play(t, "not understood", step{originStatus: 599, originSends: lasting + ", must-understand"}, step{body: "2"})
	play(t, "cut off", step{originStatus: cutsOff, originSends: lasting}, step{body: "2"})
	play(t, "HEAD reads", step{originSends: lasting}, step{method: "HEAD", originStatus: hangsUp, status: 200, wants: "Content-Length: 1"})
	play(t, "ranges", step{originSends: lasting + tagged},
		step{sends: "Range: bytes=-1", status: 206, body: "1", wants: "Content-Range: bytes 0-0/1"},
		step{sends: `Range: bytes=0-0|If-Range: "b"`, body: "1"})
	play(t, "only-if-cached", step{sends: cc + "only-if-cached", status: 504}, step{originSends: lasting}, step{sends: cc + "only-if-cached", body: "1"})
	inBubble(t, "only-if-cached with no fresh copy to give", func(t *testing.T) {
		s := newSite(t, policy{Lifetime: lifetime{TTL: time.Second, StaleWhileRevalidate: 2 * time.Second, StaleIfError: time.Hour}}, numbered)
		s.wantBody("/a", "1")
		want(t, 504, "", s.get("/a", cc+"only-if-cached", "Authorization: Bearer a"))
		time.Sleep(2 * time.Second)
		wantHeaders(t, s.wantBody("/a", "1", cc+"only-if-cached").Header(), "Snowshed-Degraded:")
		time.Sleep(2 * time.Second)
		want(t, 504, "", s.get("/a", cc+"only-if-cached"))
		s.wantCalls(1)
	})
}

func TestRFC9111Vary(t *testing.T) {
	for _, c := range [][4]string{
		{"A", "A: 1", "A: 1|B: 2", "1"}, {"a", "A: 1", "A: 2", "2"}, {"A", "", "A: 1", "2"}, {"A", "A: 1", "", "2"}, {"A", "A:", "", "2"},
		{"A, B", "A: 1|B: 2", "B: 2|A: 1", "1"}, {"A, B", "A: 1|B: 2", "A: 2|B: 1", "2"}, {"A|Vary: B", "A: 1|B: 2", "A: 1|B: 3", "2"},
		{"A,,B, C", "A: 1", "A: 1", "1"}, {"A", "A: 1, 2", "A: 1|A: 2", "1"}, {"A", "A: 1,2", "A: 1 ,  2", "1"}, {"A", "A: x", "A: X", "2"},
		{"Accept-Language", "Accept-Language: en, de", "Accept-Language: EN,De", "1"}, {"A", "A: 1|Connection: A", "A: 1", "2"},
		{"|Content-Encoding: gzip", "Accept-Encoding: gzip", "", "2"},
	} {
		response := lasting + "|Vary: " + c[0]
		play(t, fmt.Sprint(c), step{sends: c[1], originSends: response}, step{sends: c[2], originSends: response, body: c[3]}, step{sends: c[1], body: "1"})
	}
}

func TestRFC9111Validation(t *testing.T) {
	for status, conditions := range map[int][]string{
		304: {`If-None-Match: "a"`, `If-None-Match: W/"a"`, `If-None-Match: "b", "a"`, "If-None-Match: *", "If-Modified-Since: " + yesterday,
			"If-Modified-Since: Sunday, 02-Jan-00 00:00:00 GMT", `If-None-Match: "a"|If-Modified-Since: Thu, 30 Dec 1999 00:00:00 GMT`},
		200: {`If-None-Match: "b"|If-Modified-Since: ` + tomorrow, "If-Modified-Since: Thu, 30 Dec 1999 00:00:00 GMT", "If-Modified-Since: junk"},
	} {
		for _, condition := range conditions {
			play(t, condition, step{originSends: lasting + tagged + dated}, step{sends: condition, status: status, body: map[int]string{200: "1"}[status], wants: tagged})
		}
	}
	asks := `If-None-Match: "a"|If-Modified-Since: ` + yesterday
	for _, directive := range []string{brief, cc + "no-cache", brief + ", must-revalidate", ""} {
		play(t, "304 after "+directive, step{originSends: directive + tagged + dated + "|X-Kept: 1|X-New: 1|Age: 5"},
			step{originGets: asks, originStatus: 304, originSends: lasting + "|X-New: 2|Content-Length: 9|Content-Encoding: br", body: "1", wants: "X-New: 2"},
			step{body: "1", wants: "X-Kept: 1|X-New: 2|Content-Length: 1|Content-Encoding:|Age: 3|" + lasting})
	}
	play(t, "changed", step{originSends: brief + tagged}, step{sends: `If-None-Match: "a"`, originSends: lasting + `|Etag: "b"`, body: "2"}, step{body: "2"})
	play(t, "the client has another", step{originSends: brief + tagged}, step{sends: `If-None-Match: "z"`, originGets: `If-None-Match: "a"`, originStatus: 304, body: "1"})
	play(t, "304 with a cookie", step{originSends: brief + tagged},
		step{originStatus: 304, originSends: lasting + "|Set-Cookie: a=1", body: "1", wants: "Set-Cookie: a=1"}, step{body: "3", wants: "Set-Cookie:"})
	play(t, "modified in the second of its Date", step{originSends: brief + "|Date: " + yesterday + dated}, step{originGets: "If-Modified-Since:", body: "2"})
}

func TestRFC5861(t *testing.T) {
	for _, failure := range []int{hangsUp, cutsOff, 503} {
		play(t, fmt.Sprint("stale-if-error ", failure), step{originSends: brief + ", stale-if-error=4"}, step{originStatus: failure, originSends: lasting, body: "1"}, step{originStatus: hangsUp, status: 502})
	}
	for _, forbids := range []string{"must-revalidate", "proxy-revalidate", "no-cache"} {
		play(t, forbids, step{originSends: brief + ", stale-if-error=60, " + forbids + tagged}, step{originStatus: hangsUp, status: 502})
	}
	play(t, "no window", step{originSends: cc + "s-maxage=1" + tagged}, step{originStatus: hangsUp, status: 502})
	play(t, "stale-while-revalidate", step{originSends: brief + ", stale-while-revalidate=4"}, step{originStatus: 500, body: "1"}, step{originStatus: hangsUp, status: 502})
}

func TestRFC9111Invalidation(t *testing.T) {
	stored := step{originSends: lasting}
	for _, method := range []string{"POST", "PUT", "DELETE", "PATCH", "NOVEL"} {
		play(t, method, stored, step{method: method, originSends: lasting, body: "2"}, step{body: "3"})
		play(t, method+" failed", stored, step{method: method, originStatus: 500}, step{body: "1"})
	}
	play(t, "OPTIONS", stored, step{method: "OPTIONS", body: "2"}, step{body: "1"})
	for _, field := range []string{"Location: ", "Content-Location: "} {
		for target, body := range map[string]string{"/a": "3", "../a": "3", "http://example.com/a": "3", "http://other.example/a": "1"} {
			play(t, field+target, stored, step{method: "POST", path: "/b/c", originSends: field + target}, step{body: body})
		}
	}
}

func TestDeparturesFromRFC9111(t *testing.T) {
	for _, response := range []string{dated, lasting + "|Set-Cookie: a=1", lasting + ", no-store, must-understand", lasting + `, no-cache="X-A"`} {
		play(t, response, step{originSends: response}, step{body: "2"})
	}
	play(t, "public with Authorization", step{sends: "Authorization: a", originSends: lasting + ", public"}, step{sends: "Authorization: a", body: "2"})
	play(t, "a client's no-cache", step{originSends: lasting}, step{sends: cc + "no-cache", body: "1"})
	play(t, "Date is no validator", step{originSends: lasting}, step{sends: "If-Modified-Since: " + tomorrow, body: "1"})
}
