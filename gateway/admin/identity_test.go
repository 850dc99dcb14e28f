package admin

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

// members is a site whose token "ann.2" is one of the user ann's.
type members struct {
	*rig
	down atomic.Bool
}

func (m *members) find(r *http.Request) (who gateway.Identity, err error) {
	if m.down.Load() {
		return who, errors.New("the database is down")
	}
	if user, _, ok := strings.Cut(r.Header.Get("X-Auth-Token"), "."); ok {
		who.ID = user
	}
	return who, nil
}

func (m *members) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/me" {
		return
	}
	if who, err := m.find(r); err != nil {
		w.WriteHeader(http.StatusInternalServerError)
	} else if who.ID == "" {
		w.WriteHeader(http.StatusUnauthorized)
	} else {
		_, _ = w.Write([]byte(`{"id": "` + who.ID + `"}`))
	}
}

func (m *members) read(token string) int {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/notes", nil)
	r.Header.Set("X-Auth-Token", token)
	m.app.ServeHTTP(w, r)
	synctest.Wait()
	return w.Code
}

func eachSource(t *testing.T, run func(*testing.T, *members)) {
	for name, section := range map[string]string{"ask": "identity: {ask: /me}", "func": ""} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m, policy := new(members), parse(t, "routes: [{match: GET /notes, cache: {ttl: 1h, per: identity}}]\n"+section)
				if section == "" {
					policy.Identify = m.find
				}
				m.rig = newRig(t, nil, policy, Config{Token: testToken})
				m.app = m.gw.Middleware(m)
				m.gw.Replay(m.app)
				run(t, m)
			})
		})
	}
}

func TestAnOutageThatOnlyLookupsFeelIsTheHeadline(t *testing.T) {
	eachSource(t, func(t *testing.T, m *members) {
		m.read("ann.1")
		m.read("ann.1")
		m.read("invented")
		nextSample()
		m.expectText("the headline", m.live("").Headline, "All clear")

		m.down.Store(true)
		time.Sleep(20 * time.Second)
		m.read("ann.1")
		nextSample()
		m.expectText("the headline", m.live("").Headline, "Identity lookups are failing", "1 in the last 30 s")
		m.read("bob.1")
		if got, want := *m.gw.Status().Identity, (gateway.IdentityStatus{Asked: 1, Remembered: 1, Refused: 1, Stale: 1, Failed: 1}); got != want {
			t.Errorf("the counts are %+v", got)
		}
		m.expect(m.ask("GET /metrics", ""), 200, `snowshed_identities_total{result="stale"} 1`)
		time.Sleep(2 * historyLength * time.Second)
		m.expectText("the headline with no traffic", m.live("").Headline, "Identity lookups failed when last tried")

		m.down.Store(false)
		m.read("ann.1")
		nextSample()
		m.expectText("the headline afterwards", m.live("").Headline, "All clear")
	})
}

func TestLookupsAreNotSaidToFailOnceUsersAreRememberedAgain(t *testing.T) {
	eachSource(t, func(t *testing.T, m *members) {
		readFor := func(seconds int) {
			for range seconds {
				m.read("ann.1")
				nextSample()
			}
		}
		m.down.Store(true)
		readFor(3)
		m.expectText("the headline", m.live("").Headline, "Identity lookups are failing")
		m.down.Store(false)
		readFor(recentLength) // one lookup, whose answer serves the rest
		m.expectText("the headline afterwards", m.live("").Headline, "All clear")
	})
}

func TestAUserIsBlockedAndForgottenByIdentity(t *testing.T) {
	eachSource(t, func(t *testing.T, m *members) {
		m.read("ann.1")
		m.expectText("the clients", m.live("").Clients, "identity:ann")
		m.expect(m.ask("POST /api/blocks", `{"client": "identity:ann", "for": "5s"}`), 200, "Applied")
		m.expect(m.ask("POST /api/blocks", `{"client": "identity:anne", "for": "5s"}`), 200, "the id may be wrong")
		if cached, fresh, other := m.read("ann.1"), m.read("ann.2"), m.read("bob.1"); cached != 403 || fresh != 403 || other != 200 {
			t.Errorf("ann got %d and %d, and bob %d", cached, fresh, other)
		}
		time.Sleep(6 * time.Second)

		m.expect(m.ask("POST /api/forget", `{"identity": "ann"}`, header("Authorization", "")), 401)
		m.expect(m.ask("POST /api/forget", `{}`), 400, "identity: is missing")
		m.expect(m.ask("POST /api/forget", `{"identity": "Ann"}`), 200, `"caveat":"This instance held nothing`)
		m.expect(m.ask("POST /api/forget", `{"identity": "ann"}`), 200, `"message":"Applied`)
		m.read("ann.1")
		m.read("bob.1")
		if s := m.gw.Status().Identity; s.Asked != 4 || s.Remembered != 2 {
			t.Errorf("ann should have been looked up again, and bob not: %+v", s)
		}
	})
}
