package admin

import (
	"net/http"
	"testing"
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

	r.expect(r.ask("DELETE /api/blocks?client=key:", ""), http.StatusBadRequest, "%23")
	r.expect(r.ask("POST /api/blocks", `{"client": "ann", "for": "1h"}`), http.StatusBadRequest, "identity:ID")
	r.expect(r.ask("POST /api/blocks", `{"client": "identity:ann"}`), http.StatusBadRequest, "for:")
}
