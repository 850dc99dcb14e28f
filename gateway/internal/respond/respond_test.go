package respond

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func fixed(f *Response) Responder {
	return Fallback(func(*http.Request, string) *Response { return f })
}

func TestTheFirstResponderThatSuitsAnswers(t *testing.T) {
	busy := Busy(&Pages{}, "later")
	for _, tc := range []struct {
		method   string
		fallback *Response
		want     string
	}{
		{"GET", &Response{Body: "spare"}, "{fallback 200} no retry"},
		{"GET", nil, "{busy 503} retry"},
		{"GET", &Response{Status: 42}, "{busy 503} retry"},
		{"POST", &Response{}, "{busy 503} retry"},
		{"POST", &Response{Status: 429}, "{fallback 429} retry"},
	} {
		w := httptest.NewRecorder()
		answer := Ladder{fixed(tc.fallback), busy}.Respond(w, httptest.NewRequest(tc.method, "/", nil), Failure{Reason: "queue", RetryAfter: 5 * time.Second})
		retry := map[string]string{"": "no retry", "6": "retry", "7": "retry", "8": "retry"}[w.Header().Get("Retry-After")]
		if got := fmt.Sprint(answer, " ", retry); got != tc.want || w.Code != answer.Status {
			t.Errorf("%s with %+v: got %s and sent %d, want %s", tc.method, tc.fallback, got, w.Code, tc.want)
		}
		if h := w.Header(); h.Get(DegradedHeader) != "queue" || h.Get("Cache-Control") != "no-store" {
			t.Errorf("headers: %v", h)
		}
	}
}

func TestAMessageStaysText(t *testing.T) {
	for accept, want := range map[string]string{
		"":                            `"detail":"\u003cb\u003e"`,
		"application/json, text/html": `"detail":"\u003cb\u003e"`,
		"text/html, */*":              `>&lt;b&gt;</p>`,
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Accept", accept)
		(&Pages{}).Send(w, r, Refusal{Status: http.StatusBadRequest, Message: "<b>"})
		if !strings.Contains(w.Body.String(), want) {
			t.Errorf("for %q the body is %s", accept, w.Body)
		}
	}
}

func TestAnEarlyResponseIsWholeAndFlushed(t *testing.T) {
	w := httptest.NewRecorder()
	Early(w, func(w http.ResponseWriter) { http.Error(w, "later", http.StatusServiceUnavailable) })
	if w.Code != http.StatusServiceUnavailable || w.Result().ContentLength != int64(len("later\n")) || !w.Flushed {
		t.Errorf("got %d, %v, flushed %t", w.Code, w.Header(), w.Flushed)
	}
}
