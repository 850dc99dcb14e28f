package breaker_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/breaker"
)

var errDown = errors.New("the database is down")

func newBreaker(t testing.TB, cfg breaker.Config) *breaker.Breaker {
	t.Helper()
	b, err := breaker.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

type scene struct {
	*breaker.Breaker
	t *testing.T
}

func play(t *testing.T, cfg breaker.Config, script func(scene)) {
	synctest.Test(t, func(t *testing.T) { script(scene{newBreaker(t, cfg), t}) })
}

func (s scene) admit() *breaker.Call {
	s.t.Helper()
	call, err := s.Admit(breaker.Request{})
	if err != nil {
		s.t.Fatalf("Admit: %v", err)
	}
	return &call
}

// calls makes n calls together, which all take d.
func (s scene) calls(n int, d time.Duration, outcome breaker.Outcome) {
	s.t.Helper()
	calls := make([]*breaker.Call, n)
	for i := range calls {
		calls[i] = s.admit()
	}
	time.Sleep(d)
	for _, call := range calls {
		call.Done(outcome)
	}
}

func (s scene) openAndRest() {
	s.t.Helper()
	s.calls(20, 0, breaker.Failure)
	time.Sleep(s.RetryAfter(breaker.Request{}))
	s.want(breaker.HalfOpen)
}

func (s scene) want(state breaker.State) {
	s.t.Helper()
	if got := s.State(); got != state {
		s.t.Fatalf("the breaker is %v, want %v", got, state)
	}
}

func (s scene) wantRefusal(retryAfter time.Duration) {
	s.t.Helper()
	call, err := s.Admit(breaker.Request{})
	call.Done(breaker.Success)
	if got := s.RetryAfter(breaker.Request{}); !errors.Is(err, breaker.ErrOpen) || got != retryAfter {
		s.t.Fatalf("Admit: %v, RetryAfter: %v; want ErrOpen and %v", err, got, retryAfter)
	}
}

func TestOpensAtTheRatio(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		s.calls(15, 0, breaker.Success)
		s.calls(100, 0, breaker.Neutral)
		s.calls(14, 0, breaker.Failure)
		s.want(breaker.Closed)
		s.calls(1, 0, breaker.Failure)
		s.wantRefusal(5 * time.Second)
		time.Sleep(2 * time.Second)
		s.wantRefusal(3 * time.Second)
	})
}

func TestFewFailuresInTheWindowLeaveItClosed(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		s.calls(19, 0, breaker.Failure)
		time.Sleep(10 * time.Second)
		for range 100 {
			s.calls(1, time.Millisecond, breaker.Failure)
			time.Sleep(time.Second)
		}
		s.want(breaker.Closed)
	})
}

func TestOldSuccessesDoNotHideFailures(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		s.calls(1000, 0, breaker.Success)
		time.Sleep(10 * time.Second)
		s.calls(20, 0, breaker.Failure)
		s.want(breaker.Open)
	})
}

func TestHungBackendOpensIt(t *testing.T) {
	for slots, timeouts := range map[int]int{100: 1, 16: 2, 4: 5} {
		play(t, breaker.Config{}, func(s scene) {
			s.calls(1000, 0, breaker.Success)
			for range timeouts {
				s.calls(slots, 10*time.Second, breaker.Failure)
			}
			s.want(breaker.Open)
		})
	}
}

func TestSlowSuccessIsAFailure(t *testing.T) {
	play(t, breaker.Config{Slow: time.Second}, func(s scene) {
		s.calls(20, time.Second, breaker.Success)
		s.calls(20, 2*time.Second, breaker.Neutral)
		s.want(breaker.Closed)
		s.calls(20, 2*time.Second, breaker.Success)
		s.want(breaker.Open)
	})
}

func TestEveryProbeMustSucceed(t *testing.T) {
	play(t, breaker.Config{Probes: 2}, func(s scene) {
		s.openAndRest()
		s.admit().Done(breaker.Success)
		s.admit().Done(breaker.Failure)
		s.want(breaker.Open)

		time.Sleep(5 * time.Second)
		first, second := s.admit(), s.admit()
		first.Done(breaker.Success)
		first.Done(breaker.Success)
		s.wantRefusal(5 * time.Second)
		second.Done(breaker.Neutral)
		s.admit().Done(breaker.Success)
		s.want(breaker.Closed)

		s.calls(19, 0, breaker.Failure)
		s.want(breaker.Closed)
	})
}

func TestLostProbeIsReplaced(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		s.openAndRest()
		slow := s.admit()
		time.Sleep(5 * time.Second)
		lost := s.admit()
		time.Sleep(5 * time.Second)
		s.admit()
		lost.Done(breaker.Neutral)
		s.wantRefusal(5 * time.Second)
		slow.Done(breaker.Success)
		s.want(breaker.Closed)
	})
}

func TestOutcomesFromAnEarlierStateAreDropped(t *testing.T) {
	play(t, breaker.Config{MinRequests: 1}, func(s scene) {
		success, failure := s.admit(), s.admit()
		s.openAndRest()
		success.Done(breaker.Success)
		s.want(breaker.HalfOpen)
		s.admit().Done(breaker.Success)
		failure.Done(breaker.Failure)
		s.want(breaker.Closed)
	})
}

func TestDoJudgesEveryWayOut(t *testing.T) {
	for name, test := range map[string]struct {
		call func(ctx context.Context, hangUp func()) error
		want breaker.State
	}{
		"success": {func(context.Context, func()) error { return nil }, breaker.Closed},
		"error":   {func(context.Context, func()) error { return errDown }, breaker.Open},
		"panic":   {func(context.Context, func()) error { panic(errDown) }, breaker.Open},
		"timeout": {func(ctx context.Context, _ func()) error { <-ctx.Done(); return ctx.Err() }, breaker.Open},
		"hang-up": {func(_ context.Context, hangUp func()) error { hangUp(); return errDown }, breaker.HalfOpen},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, breaker.Config{}, func(s scene) {
				s.openAndRest()
				ctx, hangUp := context.WithTimeout(s.t.Context(), time.Second)
				defer hangUp()
				defer func() {
					if panicked := recover() != nil; panicked != (name == "panic") {
						s.t.Errorf("Do panicked: %v", panicked)
					}
					s.want(test.want)
					if test.want != breaker.Open {
						s.admit()
					}
				}()
				_ = s.Do(ctx, func(ctx context.Context) error { return test.call(ctx, hangUp) })
			})
		})
	}
}

func TestOnChangeMayCallTheBreaker(t *testing.T) {
	var current scene
	var heard []string
	onChange := func(from, to breaker.State) {
		if to == breaker.HalfOpen {
			current.admit().Done(breaker.Success)
		}
		heard = append(heard, from.String()+" to "+to.String())
	}
	play(t, breaker.Config{OnChange: onChange}, func(s scene) {
		current = s
		s.calls(20, 0, breaker.Failure)
		time.Sleep(s.RetryAfter(breaker.Request{}))
		s.State()
	})
	if want := []string{"closed to open", "open to half-open", "half-open to closed"}; !slices.Equal(heard, want) {
		t.Errorf("heard %q, want %q", heard, want)
	}
}

func TestBadConfigNamesItsField(t *testing.T) {
	for field, cfg := range map[string]breaker.Config{
		"FailureRatio is 50": {FailureRatio: 50}, "FailureRatio is NaN": {FailureRatio: math.NaN()},
		"MinRequests": {MinRequests: -1}, "Window": {Window: -1}, "OpenFor": {OpenFor: -1},
		"Slow": {Slow: -1}, "Probes": {Probes: -1},
	} {
		if _, err := breaker.New(cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("New(%+v) = %v, want an error with %q", cfg, err, field)
		}
	}
}

func TestFailuresInARowOpenItWhateverTheWindowHolds(t *testing.T) {
	for _, took := range []time.Duration{0, 2 * time.Second} {
		play(t, breaker.Config{}, func(s scene) {
			s.calls(1000, 0, breaker.Success)
			s.calls(19, took, breaker.Failure)
			s.want(breaker.Closed)
			s.calls(1, 0, breaker.Failure)
			s.wantRefusal(5 * time.Second)
		})
	}
}

func TestCallsThatHangForAWholeWindowAreCounted(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		var hung []*breaker.Call
		for range 15 {
			hung = append(hung, s.admit())
		}
		time.Sleep(11 * time.Second)
		s.calls(10, 0, breaker.Success)
		for _, call := range hung {
			call.Done(breaker.Failure)
		}
		s.want(breaker.Open)
	})
}

// failFor sends 50 calls a second, of 100 ms each, to a backend that fails at
// once from the tenth second on. It counts the calls that reach the failing
// backend, and those that are refused in the ten seconds after.
func (s scene) failFor(outage time.Duration) (failed, refusedAfter int) {
	const begins, apart = 10 * time.Second, 20 * time.Millisecond
	for i := range int((begins + outage + 10*time.Second) / apart) {
		call, err := s.Admit(by(i%200, "items"))
		switch at := time.Duration(i) * apart; {
		case err != nil && at >= begins+outage:
			refusedAfter++
		case err != nil:
		case at >= begins && at < begins+outage:
			failed++
			call.Done(breaker.Failure)
		default:
			time.AfterFunc(100*time.Millisecond, func() { call.Done(breaker.Success) })
		}
		time.Sleep(apart)
	}
	time.Sleep(time.Second)
	return failed, refusedAfter
}

func TestABurstOfErrorsIsSoonOver(t *testing.T) {
	for _, burst := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
		play(t, breaker.Config{}, func(s scene) {
			_, refused := s.failFor(burst)
			s.t.Logf("after %v, %d of 500 calls were refused", burst, refused)
			if refused > 15 {
				s.t.Fail()
			}
		})
	}
}

func TestALongOutageGetsItsRest(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		if failed, _ := s.failFor(time.Minute); failed > 90 {
			s.t.Errorf("%d of 3000 calls reached the failing backend", failed)
		}
		s.want(breaker.Closed)
	})
}
