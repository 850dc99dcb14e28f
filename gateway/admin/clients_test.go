package admin

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestUsageIsReadAndReset(t *testing.T) {
	const usage = " /api/usage?limit=attempts&key=192.0.2.1"
	r := newShop(t)
	r.visit("/login")
	r.expect(r.ask("GET"+usage, ""), http.StatusOK, `"limit":1,"used":1,"remaining":0,"reset_seconds":3600`, `"fleet_wide":true`)
	r.expect(r.ask("DELETE"+usage, "", header("Authorization", "")), http.StatusUnauthorized)
	r.expect(r.visit("/login"), http.StatusTooManyRequests)
	r.expect(r.ask("DELETE"+usage, ""), http.StatusOK)
	r.expect(r.visit("/login"), http.StatusOK)

	r.expect(r.ask("DELETE /api/usage?limit=attempts&key=ip:192.0.2.1", ""), http.StatusOK)
	r.expect(r.visit("/login"), http.StatusOK)
	r.expect(r.ask("GET /api/usage?limit=attempts&key=key:%23a4bd8120517b", ""), http.StatusBadRequest, "digest")

	r.expect(r.ask("GET /api/bans", ""), http.StatusOK, `{"bans":[],"total":0}`)
	r.expect(r.ask("GET /api/usage?limit=attempts", ""), http.StatusBadRequest, "key=")
	r.expect(r.ask("GET /api/usage?limit=other&key=a", ""), http.StatusBadRequest, "no limit is named")
	r.expect(r.ask("GET"+usage+"&rate=fast", ""), http.StatusBadRequest, "no period")
}

func TestATopClientIsBlockedAndUnblocked(t *testing.T) {
	const block = `{"client": "ip:192.0.2.1", "for": "1h"}`
	r := newShop(t)
	r.visit("/products/1")
	r.expect(r.ask("GET /api/status", ""), http.StatusOK, `"requests":[{"client":"ip:192.0.2.1","requests":1}]`)
	r.expect(r.ask("POST /api/blocks", block, header("Authorization", "")), http.StatusUnauthorized)
	r.expect(r.ask("POST /api/blocks", block), http.StatusOK)
	r.expect(r.visit("/products/1"), http.StatusForbidden)
	r.expect(r.ask("GET /api/blocks", ""), http.StatusOK, `"client":"ip:192.0.2.1"`)
	r.expect(r.ask("DELETE /api/blocks?client=192.0.2.1", ""), http.StatusOK)
	r.expect(r.visit("/products/1"), http.StatusOK)

	r.expect(r.ask("DELETE /api/blocks?client=192.0.2.1", ""), http.StatusOK, "knew of no block")
	r.expect(r.ask("DELETE /api/blocks?client=key:", ""), http.StatusBadRequest, "%23")
	r.expect(r.ask("POST /api/blocks", `{"client": "ann", "for": "1h"}`), http.StatusBadRequest, "identity:ID")
	r.expect(r.ask("POST /api/blocks", `{"client": "identity:ann"}`), http.StatusBadRequest, "for:")
}

func (r *rig) visitWith(target, name, value string) int {
	w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
	req.Header.Set(name, value)
	r.app.ServeHTTP(w, req)
	return w.Code
}

func TestABlockedKeyIsRefusedThoughNoLimitReadsIt(t *testing.T) {
	r := newRig(t, nil, parse(t, `{credentials: {headers: [X-Club]}, routes: [{match: /a}]}`), Config{Token: testToken})
	r.expect(r.ask("POST /api/blocks", `{"client": "key:demo-pro", "for": "1h"}`), http.StatusOK)
	for _, c := range []struct {
		target, name, value string
		want                int
	}{
		{"/a", "X-Api-Key", "demo-pro", 403}, {"/a", "Authorization", "bearer  demo-pro", 403}, {"/a", "X-Club", "demo-pro", 403},
		{"/a", "Cookie", "theme=dark; session=demo-pro", 403}, {"/a?api_key=demo%2Dpro", "Accept", "*/*", 403},
		{"/a", "X-Api-Key", "demo-free", 200}, {"/a?q=demo-pro", "X-Flavor", "demo-pro", 200},
	} {
		if got := r.visitWith(c.target, c.name, c.value); got != c.want {
			t.Errorf("%+v got %d", c, got)
		}
	}
}

const keyedYAML = `{redis: {timeout: 2s}, routes: [{match: /a, limits: [{name: keyed, key: "header:X-Api-Key", rate: 2/h, ban: 2h}]}]}`

func TestUsageByAddressCoversRequestsWithoutTheKey(t *testing.T) {
	r := newRig(t, nil, parse(t, keyedYAML), Config{Token: testToken})
	r.visit("/a")
	r.expect(r.ask("GET /api/usage?limit=keyed&key=ip:192.0.2.1", ""), http.StatusOK, `"used":1`)
	r.expect(r.ask("GET /api/usage?limit=keyed&key=192.0.2.2", ""), http.StatusOK, `"limit":2,"used":0`)
}

func TestABanIsLiftedByItsDigestWithOrWithoutRedis(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		instance := func() *rig {
			return newRig(t, redistest.Client(t, s.Addr()), parse(t, keyedYAML), Config{Token: testToken})
		}
		here, there := instance(), instance()
		admitted := func() (n int) {
			for range 6 {
				n += int(oneIf(there.visitWith("/a", "X-Api-Key", "secret") == http.StatusOK))
			}
			return n
		}
		banned := func(r *rig, want int) {
			redistest.Eventually(t, "the bans are known", func() bool { _, n := r.gw.Bans(1); return n == want })
		}
		admitted()
		banned(here, 1)
		bans, _ := here.gw.Bans(1)
		lift := "DELETE /api/bans?limit=keyed&client=" + url.QueryEscape(bans[0].Client)
		here.expect(here.ask(lift, ""), http.StatusOK, `"fleet_wide":true`)
		here.expect(here.ask(lift, ""), http.StatusNotFound)
		redistest.Eventually(t, "the other instance serves the client", func() bool { return there.visitWith("/a", "X-Api-Key", "secret") == http.StatusOK })
		if n := admitted(); n != 1 {
			t.Errorf("%d more were admitted after the first, want 1", n)
		}

		banned(there, 1)
		s.Kill()
		redistest.Eventually(t, "the outage is seen", func() bool { return !there.gw.Status().Redis.Healthy })
		there.expect(there.ask(lift, ""), http.StatusOK, `"fleet_wide":false`)
		if n := admitted(); n < 1 || n > 2 {
			t.Errorf("%d were admitted without Redis, want its share of 2", n)
		}
	})
}
