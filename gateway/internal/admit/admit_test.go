package admit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/queue"
)

const ms = time.Millisecond

func newRoute(t *testing.T, backend Config, route RouteConfig) *Route {
	t.Helper()
	backend.Log = slog.New(slog.DiscardHandler)
	backend.Load = NewLoad(backend.Log)
	var err error
	route.Backend, err = NewBackend(backend, nil)
	if err != nil {
		t.Fatal(err)
	}
	route.Switches = func() *Switches { return nil }
	r, err := NewRoute(route, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func mustAdmit(t *testing.T, r *Route, req Request) *Permit {
	t.Helper()
	p := &Permit{}
	if err := r.Admit(t.Context(), req, p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestTheJudge(t *testing.T) {
	for name, tc := range map[string]struct {
		took time.Duration
		res  Result
		want breaker.Outcome
	}{
		"a success":                          {40 * ms, Result{Status: 200}, breaker.Success},
		"a 4xx":                              {ms, Result{Status: 404}, breaker.Success},
		"a 5xx":                              {ms, Result{Status: 502}, breaker.Failure},
		"a panic":                            {ms, Result{Broke: true}, breaker.Failure},
		"half an answer":                     {ms, Result{Status: 200, CutOff: true}, breaker.Failure},
		"a timeout":                          {time.Second, Result{TimedOut: true}, breaker.Failure},
		"a timeout spent on the client":      {time.Second, Result{TimedOut: true, ClientFault: true}, breaker.Neutral},
		"a slow success":                     {600 * ms, Result{Status: 200}, breaker.Failure},
		"a slow client":                      {600 * ms, Result{Status: 200, Away: 500 * ms}, breaker.Success},
		"a hang-up":                          {150 * ms, Result{Left: context.Canceled}, breaker.Neutral},
		"a hang-up long after the usual":     {250 * ms, Result{Left: context.Canceled}, breaker.Failure},
		"a deadline that was too short":      {60 * ms, Result{Left: context.DeadlineExceeded}, breaker.Neutral},
		"a deadline that should have done":   {100 * ms, Result{Left: context.DeadlineExceeded}, breaker.Failure},
		"another backend's refusal":          {ms, Result{Status: 500, Err: fmt.Errorf("paying: %w", ErrBusy)}, breaker.Neutral},
		"a call that was not made after all": {ms, Result{Status: 503, Skipped: true}, breaker.Neutral},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRoute(t, Config{}, RouteConfig{Timeout: time.Second, Slow: 500 * ms})
			r.usual.add(40 * ms)
			p := mustAdmit(t, r, Request{})
			if got := p.judge(tc.res, tc.took, dependencies{}).outcome; got != tc.want {
				t.Errorf("%s: got %v, want %v", name, got, tc.want)
			}
		})
	}
}

func TestAReportedCallKeepsItsSlot(t *testing.T) {
	r := newRoute(t, Config{Slots: queue.Config{Slots: 1}}, RouteConfig{})
	p := mustAdmit(t, r, Request{})
	p.Report(Result{TimedOut: true})
	if err := r.Admit(t.Context(), Request{}, &Permit{}); !errors.Is(err, QueueFull) {
		t.Errorf("beside a call that has timed out: %v", err)
	}
	p.Done(Result{Status: 200})
	mustAdmit(t, r, Request{})
	if s := r.cfg.Backend.cfg.Load.Status(); s.Failures != 1 || s.Calls != 1 || s.InFlight != 1 {
		t.Errorf("%+v", s)
	}
}

func TestSlowClientsAreBoundedForEachCallerAndInAll(t *testing.T) {
	r := newRoute(t, Config{Slots: queue.Config{Slots: 1}}, RouteConfig{})
	var paused []*Permit
	for caller := range transferShares + 1 {
		before := len(paused)
		for {
			p := mustAdmit(t, r, Request{FairKey: fmt.Sprint(caller)})
			if !p.Pause() {
				p.Done(Result{Skipped: true})
				break
			}
			paused = append(paused, p)
		}
		if got, want := len(paused)-before, min(minTransfers/transferShares, minTransfers-before); got != want {
			t.Errorf("caller %d has %d paused calls, want %d", caller, got, want)
		}
	}
	for _, p := range paused {
		p.Done(Result{})
	}
	if left := &r.cfg.Backend.transfers; left.total+len(left.byCaller) != 0 {
		t.Errorf("%d places and %d callers are left", left.total, len(left.byCaller))
	}
}

func TestABreakerReopensInStepsWithoutAConcurrency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoute(t, Config{Breaker: &breaker.Config{MinRequests: 1, OpenFor: time.Second}}, RouteConfig{})
		mustAdmit(t, r, Request{}).Done(Result{Status: 500})
		if err := r.Refusal(Request{}); !errors.Is(err, BreakerOpen) {
			t.Fatalf("after a failure: %v", err)
		}
		time.Sleep(time.Second)
		mustAdmit(t, r, Request{}).Done(Result{Status: 200})
		admitted := 0
		for admitted < 100 && r.Admit(t.Context(), Request{}, &Permit{}) == nil {
			admitted++
		}
		if limit := r.cfg.Backend.Status(nil).Limit; admitted != limit || limit > 8 {
			t.Errorf("%d calls were admitted at once under a limit of %d", admitted, limit)
		}
	})
}

func TestNoSlotIsLostOrMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots = 3
		r := newRoute(t, Config{
			Slots: queue.Config{Slots: slots, Size: 4, Wait: 30 * ms}, Breaker: &breaker.Config{OpenFor: 20 * ms},
		}, RouteConfig{Concurrency: 5})
		random := rand.New(rand.NewPCG(1, 2))
		var calls sync.WaitGroup
		for range 2000 {
			req := Request{Route: "a", FairKey: fmt.Sprint(random.IntN(4)), MayWait: random.IntN(4) > 0, Priority: queue.Priority(random.IntN(4) - 1)}
			patience, work, pauses := time.Duration(random.IntN(60))*ms, time.Duration(random.IntN(20))*ms, random.IntN(4) == 0
			res := Result{Status: 200 + 300*random.IntN(2)}
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				p := &Permit{}
				if r.Admit(ctx, req, p) != nil {
					return
				}
				defer p.Done(res)
				if pauses && p.Pause() {
					time.Sleep(work)
					_ = p.Resume(ctx)
				}
				if active := r.cfg.Backend.slots.Stats().Active; active > slots {
					t.Errorf("%d slots are held", active)
				}
				time.Sleep(work)
			})
			time.Sleep(time.Duration(random.IntN(5)) * ms)
		}
		calls.Wait()
		b := r.cfg.Backend
		if left := b.slots.Stats().Active + r.slots.Stats().Active + b.cfg.Load.Status().InFlight + b.transfers.total; left != 0 {
			t.Errorf("%d things are still held", left)
		}
	})
}
