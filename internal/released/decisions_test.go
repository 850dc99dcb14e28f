package released

import (
	"encoding/json"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

const decisionsPolicy = `
redis: {prefix: shop, timeout: 5s}
trusted_proxies: [192.0.2.1/32]
routes:
  - {name: login, match: GET /login, limits: [{name: attempts, key: ip, rate: 1/h, ban: 10h}]}
  - {name: search, match: GET /search, limits: [{name: searches, key: ip, rate: 4/h}]}
  - {name: report, match: GET /report}
  - {name: export, match: GET /export}
`

// decisions.json holds the keys of the controls, bans and blocks that the proxy
// of release 663fd3f stored under these routes. Through its admin API, report and
// export were switched off and export on again, searches was set to 2/h, and
// 203.0.113.8 and .9 were blocked and .8 unblocked. 198.51.100.7 earned a ban.
// All that lapses was to last ten hours. -record leaves this file alone.
func TestTheReleasesControlsBansAndBlocksOpenWhole(t *testing.T) {
	text, err := os.ReadFile("testdata/decisions.json")
	must(t, err)
	var stored snapshot
	must(t, json.Unmarshal(text, &stored))
	today := shop{Gateway: start(t, redistest.Client(t, stored.restore(t).Addr()), parse(t, decisionsPolicy))}
	eventually(t, "all three are read", func() bool {
		_, bans := today.Bans(1)
		return len(today.Status().Controls) == 2 && len(today.Blocks()) == 1 && bans == 1
	})

	for _, c := range []struct {
		path, client string
		status       int
	}{
		{"/report", "198.51.100.1", 503},
		{"/export", "198.51.100.1", 200},
		{"/export", "203.0.113.9", 403},
		{"/export", "203.0.113.8", 200},
		{"/login", "198.51.100.7", 429}, // its bucket is not in the file, so only the ban can refuse
		{"/login", "198.51.100.1", 200},
		{"/search", "198.51.100.1", 200},
		{"/search", "198.51.100.1", 200},
		{"/search", "198.51.100.1", 429},
	} {
		if got := today.get(c.path, http.Header{"X-Forwarded-For": {c.client}}).Code; got != c.status {
			t.Errorf("%s from %s: got %d, want %d", c.path, c.client, got, c.status)
		}
	}

	bans, _ := today.Bans(1)
	ends := map[string]time.Time{"ban": bans[0].Until, "block": today.Blocks()[0].Until}
	for _, control := range today.Status().Controls {
		ends[control.Target] = control.Until
	}
	for _, what := range []string{"ban", "block", "searches"} {
		if left := time.Until(ends[what]); left.Round(time.Hour) != 10*time.Hour {
			t.Errorf("%s has %v left", what, left)
		}
	}
}
