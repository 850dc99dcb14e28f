package room

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

func TestForgedOrExpiredTokenIsANewcomers(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg := Config{Rate: 1.0 / 3600, Session: time.Minute}
		s := newSale(t, 1, cfg)
		r := s.rooms[0]
		pass, ticket := r.Admit(t.Context(), "", "").Token, r.Admit(t.Context(), "", "").Token
		isNew := func(token string) bool {
			before := r.Status().Queued
			return !r.Admit(t.Context(), token, "").Admitted && r.Status().Queued == before+1
		}
		if isNew(pass) || isNew(ticket) {
			t.Fatal("a good token was not known")
		}

		forever := token{isPass: true, expires: time.Now().Add(time.Hour)}
		forged := []string{
			"x", pass[1:], pass + "A", "\n" + pass[1:], strings.Repeat("\xff", tokenText),
			newSigner("other", secrets).sign(forever), newSigner("room", []string{"another secret"}).sign(forever),
		}
		for _, good := range []string{pass, ticket} {
			for i := range good {
				forged = append(forged, good[:i]+map[bool]string{true: "B", false: "A"}[good[i] == 'A']+good[i+1:])
			}
		}
		for _, text := range forged {
			if !isNew(text) {
				t.Errorf("%q was believed", text)
			}
		}

		for range 3 {
			time.Sleep(59 * sec)
			d := r.Admit(t.Context(), pass, "")
			if !d.Admitted || d.Visitor != pass[:visitorText] {
				t.Fatalf("a pass in use got %+v", d)
			}
			pass = d.Token
		}
		time.Sleep(67 * sec)
		if !isNew(pass) {
			t.Error("a pass outlived its session")
		}
		time.Sleep(time.Hour + leastGrace)
		r.Admit(t.Context(), "", "")
		if !isNew(ticket) {
			t.Error("a ticket outlived its turn and its grace")
		}
	})
}

func TestATicketKeepsItsPlaceAcrossAChangeOfSecretAndARestart(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSale(t, 1, Config{Rate: 1.0 / 3600})
		var last Decision
		for range 5 {
			last = s.rooms[0].Admit(t.Context(), "", "")
		}
		s.cfg.Secrets = []string{"a newer secret, which is also long enough", secrets[0]}
		if err := s.rooms[0].Reconfigure(s.cfg); err != nil {
			t.Fatal(err)
		}
		for _, when := range []string{"after the reload", "after a restart with only the new secret, and no Redis"} {
			last = s.rooms[0].Admit(t.Context(), last.Token, "")
			if waiting := s.rooms[0].Status().Waiting; last.Admitted || last.Ahead != 3 || waiting != 4 {
				t.Errorf("%s, got %+v with %d waiting; want 3 ahead of 4", when, last, waiting)
			}
			s.cfg.Secrets = s.cfg.Secrets[:1]
			s.store.set(true)
			s.restart(0)
		}
	})
}

func TestPollsAreSeldomAndNeedNoRedis(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSale(t, 1, Config{Rate: 2})
		var tickets []token
		for i := range 2_000 {
			if d, ticket := s.show(0, token{}, strconv.Itoa(i)); !d.Admitted {
				tickets = append(tickets, ticket)
			}
		}
		calls, seldom := s.store.calls, 0
		for _, ticket := range tickets {
			if d, _ := s.show(0, ticket, ""); d.RetryAfter >= 45*sec {
				seldom++
			}
		}
		if s.store.calls != calls || seldom < 1_000 {
			t.Errorf("%d polls made %d calls, and %d were told to take 45 s or more", len(tickets), s.store.calls-calls, seldom)
		}
	})
}

func TestScriptAgreesWithTheFake(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Real(t).Addr())
	link, err := redislink.New(client, redislink.Config{Prefix: "p", Timeout: 5 * sec})
	if err != nil {
		t.Fatal(err)
	}
	defer link.Close()
	fake, dice := &fakeStore{lines: map[string]marks{}}, rand.New(rand.NewPCG(1, 2))
	for i := range 200 {
		n := func() float64 { return float64(i*i*i) + float64(dice.IntN(1<<16))/64 - 512 }
		own, places, claims := marks{n(), n(), n(), n(), n()}, float64(dice.IntN(2)), float64(dice.IntN(9))
		want, _ := fake.exchange(t.Context(), "sale", own, places, claims)
		if got, err := (redisStore{(*redisio.Link)(link)}).exchange(t.Context(), "sale", own, places, claims); err != nil || got != want {
			t.Fatalf("exchange %d: got %+v, %v, want %+v", i, got, err, want)
		}
	}
	redistest.CheckKeys(t, client, "p:")
}

func TestMiddleware(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newSale(t, 1, Config{Name: "sale", Rate: 0.1, PerAddress: 2}).rooms[0].Middleware(
			http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header["Cookie"]) }))
		ask := func(method, from, cookie string, status int, mentions string) (newCookie string) {
			t.Helper()
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), method, "https://shop.test/", nil)
			r.RemoteAddr = from
			r.Header.Set("Cookie", "cart=1; "+cookie)
			h.ServeHTTP(w, r)
			if got := fmt.Sprint(w.Header(), w.Body); w.Code != status || !strings.Contains(got, mentions) {
				t.Errorf("got %d %s, want %d with %s", w.Code, got, status, mentions)
			}
			newCookie, _, _ = strings.Cut(w.Header().Get("Set-Cookie"), ";")
			return newCookie
		}
		ask("GET", "192.0.2.1:1", "", 200, "HttpOnly; Secure")
		ticket := ask("GET", "[2001:db8::1]:1", "", 503, `"ahead":0,"wait":10`)
		ask("POST", "[2001:db8::2]:1", "", 503, `"kind":"no_pass"`)
		ask("GET", "[2001:db8::3]:1", "", 429, "waiting-room")
		time.Sleep(10 * sec)
		ask("POST", "192.0.2.2:1", ask("GET", "192.0.2.2:1", ticket, 200, "[cart=1]"), 200, "[cart=1]")
	})
}

func TestConfigMistakes(t *testing.T) {
	t.Parallel()
	for field, cfg := range map[string]Config{
		"Name":    {Name: "a;b", Rate: 1, Secrets: secrets},
		"Rate":    {Rate: math.NaN(), Secrets: secrets},
		"Burst":   {Rate: 1, Burst: -1, Secrets: secrets},
		"Secrets": {Rate: 1, Secrets: []string{"short"}},
	} {
		if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("got %v, want an error about %s", err, field)
		}
	}
}

func TestNoEntryIsForgottenAndThenNew(t *testing.T) {
	t.Parallel()
	ticket := func(n int) token {
		return token{visitor: [visitorSize]byte{byte(n), byte(n >> 8), byte(n >> 16)}, place: float64(n ^ 7)} // a little out of order
	}
	var e entries
	const all = 3*generation + 100
	for n := range all {
		if e.mayHave(ticket(n)) {
			t.Fatalf("%d is taken for a repeat", n)
		}
		e.add(ticket(n))
	}
	for n := range all {
		if !e.mayHave(ticket(n)) {
			t.Fatalf("%d could be counted again", n)
		}
	}
	if kept := len(e.newer) + len(e.older); kept > 2*generation {
		t.Errorf("%d are kept", kept)
	}
}
