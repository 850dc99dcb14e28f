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
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/internal/seal"
)

func TestMain(m *testing.M) { redistest.Main(m) }

var volatile = journal.Durability{Volatile: true}

func TestAWriteComesBackAsItWasSent(t *testing.T) {
	link, err := redisio.New(redistest.Client(t, redistest.Mini(t).Addr()), redisio.Config{Timeout: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	defer link.Close()
	var up atomic.Bool
	s := Start(Config{
		Link: link, Keys: func() *Keys { return NewKeys("secret") }, Routes: func() []string { return []string{"carts"} }, Workers: func(string) int { return 1 },
		Terms: func(string) journal.Terms { return journal.Terms{Max: 1, Durability: volatile} },
		Send: func(w http.ResponseWriter, r *http.Request, replay Replay) Report {
			if !up.Load() {
				return Report{Unsent: true, Refusal: "queue"}
			}
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Set-Cookie", "session=1")
			w.WriteHeader(http.StatusCreated)
			fmt.Fprintf(w, "%s %s%s %s %t %q %q %s %s", r.Method, r.Host, r.URL, r.RemoteAddr, r.TLS != nil, r.Header["Prefer"], r.Header["X-Name"], body, replay.Identity)
			return Report{Passed: true}
		},
	})
	defer func() { _ = s.Shutdown(context.Background()) }()

	r := httptest.NewRequest(http.MethodPut, "/a%2Fb?q=1", nil)
	r.TLS, r.Header = &tls.ConnectionState{}, http.Header{"Prefer": {"Respond-Async, return=minimal"}, "X-Name": {"\xe9"}}
	write := &Write{Route: "carts", Same: "k", Identity: []byte("ann"), MaxAnswer: 1000, Terms: journal.Terms{Max: 1, KeepFor: time.Hour, Durability: volatile}}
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
		return s.receipt(w, false, "/r/", token).Kind == "" && w.Code != http.StatusAccepted
	}
	if fetch(); w.Header().Get("Location") != "/r/"+token {
		t.Errorf("while it waits: %d %v", w.Code, w.Header())
	}
	up.Store(true)
	redistest.Eventually(t, "the receipt has an answer", fetch)
	if want := `PUT example.com/a%2Fb?q=1 192.0.2.1:1234 true ["return=minimal"] ["\xe9"] skis ann`; w.Body.String() != want || w.Code != http.StatusCreated || len(w.Header()["Set-Cookie"]) > 0 {
		t.Errorf("the receipt answers %d %v %s", w.Code, w.Header(), w.Body)
	}
	if p := s.receipt(w, false, "/r/", strings.Repeat("A", len(token))); p != unknown {
		t.Errorf("a wrong token gets %v", p)
	}
}

func TestJudge(t *testing.T) {
	const applied, postponed, failed, rejected = journal.Applied, journal.Postponed, journal.Failed, journal.Rejected
	passed := Report{Passed: true}
	for _, c := range []struct {
		Report
		status           int
		retryAfter       string
		once, repeatable journal.Verdict
	}{
		{passed, 201, "", applied, applied},
		{passed, 303, "", rejected, rejected},
		{Report{Passed: true, Authenticated: true}, 303, "", applied, applied},
		{Report{Passed: true, Authenticated: true}, 307, "", rejected, rejected},
		{Report{Passed: true, Failure: "timeout"}, 200, "", applied, applied}, // only its body was cut off
		{Report{Failure: "a panic"}, 200, "", failed, failed},
		{Report{Unsent: true}, 200, "", rejected, rejected},
		{Report{Unsent: true}, 401, "", rejected, rejected},
		{Report{Unsent: true}, 500, "", postponed, failed},                           // from middleware in front
		{Report{Unsent: true, Failure: "backend-error"}, 503, "", postponed, failed}, // no connection
		{Report{Unsent: true, Refusal: "queue"}, 404, "", postponed, postponed},      // a fallback
		{Report{Refusal: "queue"}, 503, "", failed, postponed},                       // a guard in the handler
		{passed, 409, "", rejected, rejected},
		{passed, 409, "1", postponed, postponed},
		{passed, 429, "", postponed, postponed},
		{Report{Failure: "timeout"}, 404, "", failed, failed},
		{passed, 503, "1", failed, failed},
	} {
		answer := message.Answer{Status: c.status, Header: http.Header{"Retry-After": {c.retryAfter}}}
		if once, repeatable := judge(c.Report, answer, false), judge(c.Report, answer, true); once.Verdict != c.once || repeatable.Verdict != c.repeatable {
			t.Errorf("%+v: the verdicts are %d and %d", c, once.Verdict, repeatable.Verdict)
		}
	}
}

func TestAWriteOfTheFirstFormatOpensAndIsRepeatable(t *testing.T) {
	fields := message.Fields{}.Add("token", "ann", "1000", "POST", "/carts/1?q=1", "shop", "192.0.2.1:1", "/carts/1", "false")
	data := seal.New("secret").Seal("carts", append(fields.AddHeader(http.Header{AcceptedHeader: {"forged"}}), "skis"...))
	stored := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	var got string
	s := &Stage{cfg: Config{Keys: func() *Keys { return NewKeys("newer", "secret") }, Send: func(w http.ResponseWriter, r *http.Request, replay Replay) Report {
		body, _ := io.ReadAll(r.Body)
		got = fmt.Sprintf("%s %s %s %s %q", r.Method, r.URL, body, replay.Identity, r.Header[AcceptedHeader])
		w.WriteHeader(http.StatusConflict)
		return Report{Passed: true}
	}}}
	result := s.replay(t.Context(), "carts", []journal.Run{{{Data: data, At: stored}}})
	if got != `POST /carts/1?q=1 skis ann ["Fri, 02 Jan 2026 03:04:05 GMT"]` || result.Patience == 0 || s.cfg.Keys().once.Sealed(data) {
		t.Errorf("it was sent as %s, with the result %+v", got, result)
	}
}
