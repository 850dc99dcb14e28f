package charge

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/blocks"
	"github.com/snowshed/snowshed/limiter"
)

const peer = "192.0.2.1"

type rig struct {
	*testing.T
	buckets *limiter.Limiter
	clients Clients
}

func newRig(t *testing.T) *rig {
	buckets, err := limiter.New(limiter.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(buckets.Close)
	return &rig{t, buckets, Clients{Blocks: blocks.New(nil), Top: NewTop()}}
}

func daily(count int) limiter.Rate { return limiter.Rate{Count: count, Per: 24 * time.Hour} }

func (r *rig) limit(name string, cfg Config) *Limit {
	cfg.ID, cfg.Label, cfg.Key, cfg.Burst = name, name, client.Selector{Kind: "ip"}, cfg.Rate.Count
	l, err := New(r.buckets, cfg)
	if err != nil {
		r.Fatal(err)
	}
	return l
}

// take charges a request at a mount inside that of earlier.
func (r *rig) take(earlier *Receipt, limits ...*Limit) (*Receipt, Decision) {
	proxies, _ := client.NewProxies(nil, "", slog.New(slog.DiscardHandler))
	rc, from := &Receipt{}, &client.Request{HTTP: httptest.NewRequest(http.MethodGet, "/", nil), Proxies: proxies}
	rc.Inherit(earlier, Real)
	return rc, rc.Take(r.Context(), limits, from, &r.clients, nil)
}

func (r *rig) wantUsed(l *Limit, want int) {
	r.Helper()
	if got := l.Usage(r.Context(), peer, nil).Used; got != want {
		r.Errorf("%s has %d used, want %d", l.ID, got, want)
	}
}

func TestARefusalGivesBackWhatEveryMountTook(t *testing.T) {
	r := newRig(t)
	wide, costly, narrow := r.limit("wide", Config{Rate: daily(9)}), r.limit("costly", Config{Rate: daily(90), Cost: 10}), r.limit("narrow", Config{Rate: daily(1)})
	for _, want := range []string{"", "narrow"} {
		outer, _ := r.take(&Receipt{}, wide)
		inner, d := r.take(outer, wide, costly, narrow)
		inner.Settle(t.Context(), Ending{Status: http.StatusOK})
		if d.RefusedBy != want {
			t.Errorf("refused by %q, want %q", d.RefusedBy, want)
		}
		r.wantUsed(wide, 1)
		r.wantUsed(costly, 10)

		h := http.Header{}
		if inner.SetFields(h); want != "" && h.Get("Ratelimit") != `"narrow";r=0;t=86400, "wide";r=8;t=9600, "costly";r=80;t=960` {
			t.Errorf("the field is %s", h.Get("Ratelimit"))
		}
	}
}

func TestWhatARequestCostsInTheEnd(t *testing.T) {
	fromHeader, quota := client.Selector{Kind: "header", Name: "Cost"}, limiter.Quota{Count: 100, Per: limiter.Month}
	for name, c := range map[string]struct {
		cfg     Config
		handled int // the handler's status, or 0 if it did not run
		stated  string
		end     Ending
		want    int
	}{
		"what it reserved":      {Config{Rate: daily(100), Cost: 5}, 200, "", Ending{}, 5},
		"what the header says":  {Config{Rate: daily(100), Cost: 5, CostFrom: fromHeader}, 200, "7.1", Ending{}, 8},
		"a debt":                {Config{Rate: daily(100), Cost: 5, CostFrom: fromHeader}, 200, "250", Ending{}, 250},
		"a header with no cost": {Config{Rate: daily(100), Cost: 5, CostFrom: fromHeader}, 200, "-1", Ending{}, 5},
		"a status that counts":  {Config{Rate: daily(100), Count: []string{"4xx"}}, 401, "", Ending{}, 1},
		"one that does not":     {Config{Rate: daily(100), Count: []string{"401"}}, 403, "", Ending{}, 0},
		"a hit":                 {Config{Rate: daily(100), Cost: 5, CostFrom: fromHeader}, 0, "", Ending{Status: 200}, 1},
		"busy under a rate":     {Config{Rate: daily(100), Cost: 5}, 0, "", Ending{Status: 503, Busy: true}, 1},
		"busy under a quota":    {Config{Quota: quota, Cost: 5}, 0, "", Ending{Status: 503, Busy: true}, 0},
		"a slot":                {Config{Concurrency: 1}, 200, "", Ending{}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			l := r.limit("l", c.cfg)
			rc, _ := r.take(&Receipt{}, l)
			if c.handled != 0 {
				rc.Answered(c.handled, http.Header{"Cost": {c.stated}})
			}
			rc.Settle(t.Context(), c.end)
			r.wantUsed(l, c.want)
		})
	}
}

func TestABlockOutranksAnExemption(t *testing.T) {
	r := newRig(t)
	l := r.limit("l", Config{Rate: daily(1)})
	r.clients.Exempt, _ = client.ParseRanges([]string{peer + "/32"})
	if _, d := r.take(&Receipt{}, l); d.Refused() {
		t.Errorf("an exempt client got %+v", d)
	}
	if _, err := r.clients.Blocks.Block(t.Context(), blocks.Block{Kind: client.KindAddress, Key: peer, For: time.Hour}); err != nil {
		t.Fatal(err)
	}
	if _, d := r.take(&Receipt{}, l); !d.Blocked || d.RetryAfter <= 0 {
		t.Errorf("a blocked client got %+v", d)
	}
	r.wantUsed(l, 0)
}
