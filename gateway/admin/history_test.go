package admin

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

func nextSample() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func trafficOf(rates map[gateway.Outcome]float32) (t traffic) {
	for outcome, rate := range rates {
		t[slices.Index(outcomes[:], outcome)] = rate
	}
	return t
}

func TestHistoryHoldsEachSecondForTwoMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newShop(t)
		for range 3 {
			r.visit("/trial")
		}
		r.visit("/products/1")
		nextSample()
		nextSample()

		v := r.live("routes=1")
		wouldBe := trafficOf(map[gateway.Outcome]float32{gateway.OutcomeServed: 1, gateway.OutcomeLimited: 2})
		if v.Routes[0].Name != "trial" || !slices.Equal(v.Routes[0].Traffic, []traffic{wouldBe, {}}) {
			t.Errorf("the busiest route is %s, with %v", v.Routes[0].Name, v.Routes[0].Traffic)
		}
		if got := trafficOf(map[gateway.Outcome]float32{gateway.OutcomeServed: 4}); v.Traffic[0] != got {
			t.Errorf("shadowed requests were served, yet all traffic is %v", v.Traffic[0])
		}
		if load := v.Backends[0].Load; load[0].Calls != 1 || load[1].Calls != 0 || load[1].Breaker != "closed" {
			t.Errorf("the backend's load is %+v", load)
		}

		for range historyLength {
			nextSample()
		}
		if v = r.live(""); len(v.Traffic) != historyLength || v.Traffic[0].total() != 0 {
			t.Errorf("%d samples are kept, and the oldest is %v", len(v.Traffic), v.Traffic[0])
		}
	})
}

func TestManyRoutesAreRankedFilteredAndCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var policy gateway.Config
		for i := range 1000 {
			policy.Routes = append(policy.Routes, gateway.Route{Match: fmt.Sprintf("GET /r/%d", i), Cache: &gateway.Cache{TTL: time.Hour}})
		}
		r := newRig(t, nil, policy, Config{})
		for range 1000 {
			r.visit("/r/990")
		}
		nextSample()
		v := r.live("routes=100000")
		if len(v.Routes) != maxRouteCharts || v.AllRoutes != 1000 || v.Routes[0].Name != "GET /r/990" {
			t.Errorf("%d of %d routes, led by %s", len(v.Routes), v.AllRoutes, v.Routes[0].Name)
		}
		if v = r.live("routes=20&filter=/R/99"); len(v.Routes) != 11 {
			t.Errorf("%d routes pass the filter, want 11", len(v.Routes))
		}
		r.expect(r.ask("GET /api/status", ""), 200, `"hot_keys":[{"route":"GET /r/990","url":"example.com/r/990`)
	})
}

func TestLatencyIsThatOfTheLastInterval(t *testing.T) {
	const ms = time.Millisecond
	before := gateway.BackendStatus{Calls: 50, Spent: time.Hour, Within: map[time.Duration]uint64{10 * ms: 0, 110 * ms: 0}}
	now := gateway.BackendStatus{Calls: 150, Spent: time.Hour + 800*ms, Within: map[time.Duration]uint64{10 * ms: 98, 110 * ms: 100}}
	if got, want := sampleBackend(now, before, interval(2*time.Second), false), (backendSample{Calls: 50, MeanMS: 8, P99MS: 60}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
