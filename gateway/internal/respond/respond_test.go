package respond

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/pages"
)

func TestAFallbackNeverReportsAWriteAsDone(t *testing.T) {
	for _, tc := range []struct {
		method   string
		fallback *Response
		suits    bool
	}{
		{"GET", &Response{Body: "spare"}, true},
		{"GET", nil, false},
		{"GET", &Response{Status: 42}, false},
		{"POST", &Response{}, false},
		{"POST", &Response{Status: 429}, true},
	} {
		if tc.fallback.Suits(tc.method) != tc.suits {
			t.Errorf("%+v suits %s: want %t", tc.fallback, tc.method, tc.suits)
		}
	}
}

func TestOnlyAnAnswerThatAsksForARetrySaysWhen(t *testing.T) {
	failure := Failure{Reason: "queue", RetryAfter: 5 * time.Second}
	for want, send := range map[string]func(http.ResponseWriter){
		"200 no retry": func(w http.ResponseWriter) { Response{Body: "spare"}.Send(w, failure) },
		"429 retry":    func(w http.ResponseWriter) { Response{Status: 429}.Send(w, failure) },
		"503 retry": func(w http.ResponseWriter) {
			(&Pages{Set: pages.Default()}).Busy(w, httptest.NewRequest(http.MethodGet, "/", nil), failure)
		},
	} {
		w := httptest.NewRecorder()
		send(w)
		retry := map[string]string{"": "no retry", "6": "retry", "7": "retry", "8": "retry"}[w.Header().Get("Retry-After")]
		if got := fmt.Sprint(w.Code, " ", retry); got != want || w.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("got %s with %v, want %s", got, w.Header(), want)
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
