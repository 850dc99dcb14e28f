package invoke

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type handler func(http.ResponseWriter, *http.Request)

func (h handler) Next(w http.ResponseWriter, r *http.Request) (bool, error) {
	h(w, r)
	return false, nil
}

// script is Hooks that write down what they hear.
type script struct {
	disposition Disposition
	answer      func()
	heard       []string
}

func (s *script) hear(what string)             { s.heard = append(s.heard, what) }
func (s *script) Value(any) any                { return nil }
func (s *script) Decide(int, bool) Disposition { return s.disposition }
func (s *script) Sending(int, http.Header)     { s.hear("sending") }
func (s *script) Streaming(Result)             { s.hear("streaming") }
func (s *script) MayGoOn() bool                { return false }
func (s *script) TimedOut(Result)              { s.hear("timed out") }
func (s *script) Overdue(bool) func()          { s.hear("overdue"); return s.answer }
func (s *script) Pause() bool                  { s.hear("pause"); return true }
func (s *script) Resume(context.Context) error { s.hear("resume"); return nil }

func run(w http.ResponseWriter, r *http.Request, plan Plan, s *script, h handler) (*Call, Result) {
	c := &Call{}
	c.Run(w, r, h, plan, s, &Pool{})
	return c, c.End()
}

func get(ctx context.Context) *http.Request {
	return httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
}

func check[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestEveryDerivedContextSeesWhyTheCallEnded(t *testing.T) {
	type key struct{}
	for _, tc := range []struct {
		plan        Plan
		clientStays time.Duration
		want        error
	}{
		{Plan{Timeout: time.Second}, time.Hour, context.DeadlineExceeded},
		{Plan{Timeout: time.Second, IdleTimeout: time.Second}, time.Hour, context.DeadlineExceeded},
		{Plan{Timeout: time.Second}, time.Millisecond, context.Canceled},
		{Plan{Timeout: time.Second, Detached: true}, time.Millisecond, context.DeadlineExceeded},
		{Plan{}, time.Millisecond, context.Canceled},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, hangUp := context.WithCancel(t.Context())
			defer time.AfterFunc(tc.clientStays, hangUp).Stop()
			run(httptest.NewRecorder(), get(client), tc.plan, &script{}, func(_ http.ResponseWriter, r *http.Request) {
				child, cancel := context.WithCancel(context.WithValue(r.Context(), key{}, 1))
				defer cancel()
				patient, cancel := context.WithTimeout(child, time.Minute)
				defer cancel()
				<-patient.Done()
				late, cancel := context.WithCancel(r.Context())
				defer cancel()
				for _, ctx := range []context.Context{r.Context(), child, patient, late} {
					check(t, fmt.Sprintf("under %+v", tc.plan), ctx.Err(), tc.want)
				}
			})
		})
	}
}

func TestAHeldResponse(t *testing.T) {
	for name, tc := range map[string]struct {
		status, size int
		written      bool
	}{"a failure can be withdrawn": {500, 10, false}, "a success cannot": {201, 10, true}, "nor can a large one": {500, maxHeld + 1, true}} {
		w := httptest.NewRecorder()
		w.Header().Set("Outer", "kept")
		c, _ := run(w, get(t.Context()), Plan{}, &script{disposition: Hold}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Own", "set")
			w.WriteHeader(tc.status)
			_, _ = w.Write(make([]byte, tc.size))
		})
		check(t, name, c.Withdraw(), tc.written)
		check(t, name+": body", w.Body.Len() == tc.size, tc.written)
		check(t, name+": its header", w.Header().Get("Own") != "", tc.written)
		check(t, name+": the outer header", w.Header().Get("Outer"), "kept")
	}
}

func TestAReplaceableCallPassesOnHeadersAndTrailers(t *testing.T) {
	w := httptest.NewRecorder()
	w.Header().Set("Removed", "outer")
	c, _ := run(w, get(t.Context()), Plan{Timeout: time.Hour, Replaceable: true}, &script{}, func(w http.ResponseWriter, _ *http.Request) {
		h := w.Header()
		h.Del("Removed")
		h.Set("Trailer", "Sum")
		_, _ = io.WriteString(w, "body")
		h.Set("Sum", "7")
	})
	c.Send()
	check(t, "removed header", w.Result().Header.Get("Removed"), "")
	check(t, "trailer", w.Result().Trailer.Get("Sum"), "7")
}

func TestAnOverdueHandlerLosesItsWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := httptest.NewRecorder()
		s := &script{answer: func() { http.Error(w, "busy", http.StatusServiceUnavailable) }}
		c, res := run(w, get(t.Context()), Plan{Timeout: time.Second, Replaceable: true}, s, func(w http.ResponseWriter, _ *http.Request) {
			for range 300 { // beside the answer, for the race detector
				time.Sleep(10 * time.Millisecond)
				w.Header().Set("Own", "set")
			}
			_, _ = io.WriteString(w, "late")
		})
		check(t, "written", c.Withdraw(), false)
		check(t, "result", res.TimedOut && res.Discarded, true)
		check(t, "hooks", fmt.Sprint(s.heard), "[timed out overdue]")
		check(t, "the client's", w.Body.String()+w.Header().Get("Own"), "busy\n")
	})
}

// slowBody takes 6 ms for each byte.
type slowBody struct{ io.Reader }

func (b slowBody) Read(p []byte) (int, error) {
	time.Sleep(6 * time.Millisecond)
	return b.Reader.Read(p[:1])
}

func TestShortWaitsForAClientAddUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := &script{}, httptest.NewRequest(http.MethodPost, "/", slowBody{strings.NewReader("ab")})
		_, res := run(httptest.NewRecorder(), r, Plan{Timeout: time.Second}, s, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			time.Sleep(50 * time.Millisecond)
		})
		check(t, "hooks", fmt.Sprint(s.heard), "[pause resume pause resume]")
		check(t, "away", res.Away, 18*time.Millisecond)
	})
}

type connection struct{ http.ResponseWriter }

func (connection) SetReadDeadline(time.Time) error { return nil }

func TestAnEarlyBodyIsWholeWhateverItsLength(t *testing.T) {
	for _, size := range []int{1, maxEarlyBody, 3 * maxEarlyBody} {
		text := strings.Repeat("x", size)
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(text))
		r.ContentLength = 10 // as under middleware that decompresses
		check(t, "in time", ReadEarly(connection{httptest.NewRecorder()}, r, time.Second), true)
		got, err := io.ReadAll(r.Body)
		check(t, fmt.Sprint(size, " bytes"), err == nil && string(got) == text, true)
		check(t, "the body", fmt.Sprintf("%T", r.Body), "*invoke.earlyBody")
	}
}

func TestATrailerIsSentWhateverElseChangedAfterTheBody(t *testing.T) {
	w := httptest.NewRecorder()
	c, _ := run(w, get(t.Context()), Plan{Timeout: time.Minute, Replaceable: true}, &script{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Early", "1")
		_, _ = io.WriteString(w, "body")
		w.Header().Del("X-Early")
		w.Header().Set(http.TrailerPrefix+"Sum", "9")
	})
	c.Send()
	check(t, "trailer", w.Result().Trailer.Get("Sum"), "9")
}
