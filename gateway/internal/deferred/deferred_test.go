package deferred

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/internal/seal"
	"github.com/snowshed/snowshed/redislink"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestAWriteComesBackAsItWasSent(t *testing.T) {
	link, err := redislink.New(redistest.Client(t, redistest.Mini(t).Addr()), redislink.Config{Timeout: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	defer link.Close()
	var up atomic.Bool
	s := Start(Config{
		Link: link, Keys: func() seal.Keys { return seal.New("secret") }, Routes: func() []string { return []string{"carts"} }, Workers: func(string) int { return 1 },
		Send: func(w http.ResponseWriter, r *http.Request, replay Replay) Report {
			if !up.Load() {
				return Report{Reached: true, Refused: true}
			}
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Set-Cookie", "session=1")
			w.WriteHeader(http.StatusCreated)
			fmt.Fprintf(w, "%s %s%s %s %t %q %q %s %s", r.Method, r.Host, r.URL, r.RemoteAddr, r.TLS != nil, r.Header["Prefer"], r.Header["X-Name"], body, replay.Identity)
			return Report{Reached: true}
		},
	})
	defer func() { _ = s.Shutdown(context.Background()) }()

	r := httptest.NewRequest(http.MethodPut, "/a%2Fb?q=1", nil)
	r.TLS, r.Header = &tls.ConnectionState{}, http.Header{"Prefer": {"Respond-Async, return=minimal"}, "X-Name": {"\xe9"}}
	write := &Write{Route: "carts", Same: "k", Identity: []byte("ann"), MaxAnswer: 1000, Terms: journal.Terms{Max: 1, KeepFor: time.Hour}}
	if !write.Capture(r, message.Body{Bytes: []byte("skis")}) || !PrefersAsync(r) || len(r.Header.Get(message.KeyHeader)) != 36 {
		t.Fatalf("it was not captured, or has no key: %v", r.Header)
	}
	r.Header.Set("X-Name", "changed by the handler")
	token, err := s.Store(write, 0)
	if again, _ := s.Store(write, 0); err != nil || again != token {
		t.Fatalf("a repeat got another receipt: %v", err)
	}

	var w *httptest.ResponseRecorder
	fetch := func() bool {
		w = httptest.NewRecorder()
		return s.Receipt(w, "/r/", token) == Problem{} && w.Code != http.StatusAccepted
	}
	if fetch(); w.Header().Get("Location") != "/r/"+token {
		t.Errorf("while it waits: %d %v", w.Code, w.Header())
	}
	up.Store(true)
	redistest.Eventually(t, "the receipt has an answer", fetch)
	if want := `PUT example.com/a%2Fb?q=1 192.0.2.1:1234 true ["return=minimal"] ["\xe9"] skis ann`; w.Body.String() != want || w.Code != http.StatusCreated || len(w.Header()["Set-Cookie"]) > 0 {
		t.Errorf("the receipt answers %d %v %s", w.Code, w.Header(), w.Body)
	}
	if p := s.Receipt(w, "/r/", strings.Repeat("A", len(token))); p != unknown {
		t.Errorf("a wrong token gets %v", p)
	}
}

func TestJudge(t *testing.T) {
	reached := Report{Reached: true}
	for _, c := range []struct {
		Report
		status     int
		retryAfter string
		want       journal.Verdict
	}{
		{reached, 201, "", journal.Applied},
		{reached, 303, "", journal.Applied},
		{Report{Reached: true, Failure: "timeout"}, 200, "", journal.Applied}, // only its body was cut off
		{Report{}, 302, "", journal.Rejected},
		{Report{}, 401, "", journal.Rejected},
		{Report{NoRoute: true}, 200, "", journal.Rejected},
		{reached, 409, "", journal.Rejected},
		{reached, 409, "1", journal.Postponed},
		{reached, 429, "", journal.Postponed},
		{Report{Reached: true, Refused: true}, 404, "", journal.Postponed}, // a fallback
		{Report{Reached: true, Failure: "timeout"}, 404, "", journal.Failed},
		{reached, 500, "", journal.Failed},
	} {
		if got := judge(c.Report, message.Answer{Status: c.status, Header: http.Header{"Retry-After": {c.retryAfter}}}); got.Verdict != c.want {
			t.Errorf("%+v: the verdict is %d", c, got.Verdict)
		}
	}
}
