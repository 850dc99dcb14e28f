package breaker_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/snowshed/snowshed/breaker"
)

const ms = time.Millisecond

func by(caller any, route any) breaker.Request {
	return breaker.Request{Caller: fmt.Sprint(caller), Route: fmt.Sprint(route)}
}

func (s scene) refuses(r breaker.Request) bool { return s.RetryAfter(r) > 0 }

// try makes one call that takes a millisecond, and reports whether it was admitted.
func (s scene) try(r breaker.Request, fails bool) bool {
	s.t.Helper()
	refuses := s.refuses(r)
	call, err := s.Admit(r)
	if refuses && err == nil && r.Caller != "balancer" || !refuses && err != nil {
		s.t.Fatalf("refuses(%v) = %v, and then Admit: %v", r, refuses, err)
	}
	time.Sleep(ms)
	if fails {
		call.Done(breaker.Failure)
	} else {
		call.Done(breaker.Success)
	}
	return err == nil
}

func (s scene) wantResting(routes ...string) {
	s.t.Helper()
	if got := s.Resting(); !slices.Equal(got, routes) {
		s.t.Fatalf("resting: %q, want %q", got, routes)
	}
}

func TestSoundCallsAreServedBesideFailingOnes(t *testing.T) {
	type traffic func(i int) breaker.Request
	many := func(route string) traffic { return func(i int) breaker.Request { return by(i%997, route) } }
	one := func(caller, route string) traffic { return func(int) breaker.Request { return by(caller, route) } }
	for name, test := range map[string]struct {
		sound, failing traffic
		resting        []string
	}{
		"a route":                    {many("items"), many("reports"), []string{"reports"}},
		"a route behind a balancer":  {one("balancer", "items"), one("balancer", "reports"), []string{"reports"}},
		"a route with a single user": {many("items"), one("eve", "reports"), []string{"reports"}},
		"a caller":                   {many("items"), one("eve", "items"), nil},
		"a caller beside one other":  {one("ann", "items"), one("eve", "items"), nil},
		"three callers":              {many("items"), func(i int) breaker.Request { return by(fmt.Sprint("eve", i%3), "items") }, nil},
		"three routes":               {many("items"), func(i int) breaker.Request { return by(i%997, i%3) }, []string{"0", "1", "2"}},
	} {
		for _, soundEvery := range []int{4, 250} {
			for _, floodFirst := range []int{0, 100} {
				t.Run(fmt.Sprintf("%s, 1 in %d sound, after %d failures", name, soundEvery, floodFirst), func(t *testing.T) {
					play(t, breaker.Config{}, func(s scene) {
						reached := 0
						for i := -floodFirst; i < 600; i++ {
							time.Sleep(9 * ms) // so that the run outlasts OpenFor
							if i < 0 || i%soundEvery != 0 {
								if s.try(test.failing(i+floodFirst), true) {
									reached++
								}
							} else if !s.try(test.sound(i), false) {
								s.t.Fatalf("sound call %d was refused", i)
							}
						}
						s.want(breaker.Closed)
						s.wantResting(test.resting...)
						if test.resting != nil && reached > 50*len(test.resting) {
							s.t.Errorf("%d calls reached the failing routes", reached)
						}
					})
				})
			}
		}
	}
}

func TestOneCallerRefusesNoneOfFewOthers(t *testing.T) {
	for name, test := range map[string]struct{ failsFrom, openings int }{
		"always": {0, 0},
		// Until Ann calls again, this cannot be told from an outage.
		"after a good time": {150, 1},
	} {
		t.Run(name, func(t *testing.T) {
			openings := 0
			play(t, breaker.Config{
				OnChange: func(from, _ breaker.State) {
					if from == breaker.Closed {
						openings++
					}
				},
				OnRest: func(route string, _ bool) { t.Errorf("%s was rested", route) },
			}, func(s scene) {
				for i := range 1200 {
					time.Sleep(9 * ms)
					if i%100 == 0 && !s.try(by("ann", "items"), false) {
						s.t.Errorf("sound call %d was refused", i)
					}
					s.try(by("eve", "items"), i >= test.failsFrom)
				}
				s.want(breaker.Closed)
			})
			if openings != test.openings {
				t.Errorf("it opened %d times, want %d", openings, test.openings)
			}
		})
	}
}

func TestBadRouteAndBadCallerTogether(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		for i := range 300 {
			if i%5 == 0 && !s.try(by(i, "items"), false) {
				s.t.Fatalf("sound call %d was refused", i)
			}
			s.try(by(i, "reports"), true)
			s.try(by("eve", "items"), true)
		}
		s.wantResting("reports")
	})
}

func TestOutageOpensItAsSoonAsWithoutBlame(t *testing.T) {
	for _, routes := range []int{1, 2, 3, 10, 200} {
		for _, callers := range []int{1, 2, 7, 5000} {
			for _, before := range []int{0, 100} {
				t.Run(fmt.Sprintf("%d routes, %d callers, %d successes", routes, callers, before), func(t *testing.T) {
					random := rand.New(rand.NewPCG(uint64(routes), uint64(callers)))
					play(t, breaker.Config{}, func(s scene) {
						next := func() breaker.Request { return by(random.IntN(callers), random.IntN(routes)) }
						for range before {
							s.try(next(), false)
						}
						for range max(before, 20) {
							s.try(next(), true)
						}
						s.want(breaker.Open)
						witnesses := 0
						for range 100 {
							if s.try(next(), true) {
								witnesses++
							}
						}
						if witnesses > 2 {
							s.t.Errorf("%d more calls were admitted", witnesses)
						}
					})
				})
			}
		}
	}
}

func TestFailuresSpreadOverEveryoneOpenIt(t *testing.T) {
	for _, callers := range []int{1, 3, 40, 5000} {
		random := rand.New(rand.NewPCG(1, uint64(callers)))
		play(t, breaker.Config{}, func(s scene) {
			for range 200 {
				s.try(by(random.IntN(callers), random.IntN(3)), random.IntN(10) < 8)
			}
			if s.State() == breaker.Closed && len(s.Resting()) < 3 {
				s.t.Errorf("%d callers: still closed, with %q resting", callers, s.Resting())
			}
		})
	}
}

func TestCulpritDoesNotHideAnOutage(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		for i := range 1000 {
			s.try(by("eve", "items"), true)
			if i%100 == 0 {
				s.try(by("ann", "items"), false)
			}
		}
		for range 3 {
			s.try(by("ann", "items"), true)
		}
		for range 20 {
			s.try(by("eve", "items"), true)
		}
		s.want(breaker.Open)
	})
}

func TestOneCallerOnOneRouteOpensItForItsOtherRoutes(t *testing.T) {
	play(t, breaker.Config{MinRequests: 2}, func(s scene) {
		s.try(by("balancer", "a"), true)
		s.try(by("balancer", "a"), true)
		if _, err := s.Admit(by("balancer", "b")); !errors.Is(err, breaker.ErrOpen) || len(s.Resting()) > 0 {
			s.t.Errorf("Admit: %v, want ErrOpen", err)
		}
	})
}

func TestRestingRouteComesBack(t *testing.T) {
	var heard []string
	cfg := breaker.Config{OnRest: func(route string, resting bool) { heard = append(heard, fmt.Sprint(route, " ", resting)) }}
	play(t, cfg, func(s scene) {
		rest := func() {
			for i := range 20 {
				s.try(by(i, "items"), false)
				s.try(by(i, "items"), false)
				s.try(by(i, "reports"), true)
			}
			s.wantResting("reports")
		}
		rest()
		_, err := s.Admit(by("ann", "reports"))
		if wait := s.RetryAfter(by("ann", "reports")); !errors.Is(err, breaker.ErrOpen) || wait != 5*time.Second {
			s.t.Fatalf("Admit: %v, RetryAfter: %v; want ErrOpen and 5s", err, wait)
		}
		time.Sleep(5 * time.Second)
		s.try(by("ann", "reports"), true)
		s.wantResting("reports")
		time.Sleep(5 * time.Second)
		s.try(by("ann", "reports"), false)
		s.wantResting()

		rest()
		time.Sleep(time.Minute) // as when a reload has removed the route
		s.wantResting()
	})
	if want := []string{"reports true", "reports false", "reports true", "reports false"}; !slices.Equal(heard, want) {
		t.Errorf("heard %q, want %q", heard, want)
	}
}

func TestProbesPreferCallsThatAreLikelyToTell(t *testing.T) {
	good, write := by("ann", "items"), by("ann", "items")
	write.Write = true
	for name, worse := range map[string]breaker.Request{"a write": write, "a new route": by("ann", "new"), "a new caller": by("eve", "items")} {
		for _, goodAsks := range []bool{true, false} {
			t.Run(fmt.Sprint(name, goodAsks), func(t *testing.T) {
				play(t, breaker.Config{}, func(s scene) {
					s.try(good, false)
					s.calls(20, 0, breaker.Failure)
					time.Sleep(4 * time.Second)
					if goodAsks {
						s.try(good, false)
					}
					time.Sleep(time.Second)
					if s.refuses(good) || s.refuses(worse) != goodAsks {
						s.t.Fatalf("refuses the good call: %v, and the worse one: %v", s.refuses(good), s.refuses(worse))
					}
					time.Sleep(time.Second)
					s.try(worse, false)
					s.want(breaker.Closed)
				})
			})
		}
	}
}

func TestWaitingCallsAreRevokedOnlyIfTheyAreToBlame(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		suspect, _ := s.Admit(by("eve", "items"))
		other, _ := s.Admit(by("ann", "items"))
		for range 20 {
			s.try(by("eve", "items"), true)
		}
		if !suspect.Revoked() || other.Revoked() {
			s.t.Errorf("revoked: the suspect's call %v, and another's %v", suspect.Revoked(), other.Revoked())
		}
		time.Sleep(5 * time.Second)
		if probe, err := s.Admit(by("eve", "items")); err != nil || probe.Revoked() {
			s.t.Errorf("the probe: %v, revoked: %v", err, probe.Revoked())
		}
	})
}

func TestRoutesAreBounded(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		for route := range 1024 {
			s.try(by("ann", route), false)
		}
		failLate := func() {
			for i := range 20 {
				s.try(by(i, 0), false)
				s.try(by(i, 0), false)
				s.try(by(i, "late"), true)
			}
		}
		failLate()
		s.wantResting()
		time.Sleep(time.Minute)
		failLate()
		s.wantResting("late")
	})
}
