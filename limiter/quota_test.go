package limiter

import (
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/snowshed/snowshed/internal/redisinfo"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

func TestQuotaText(t *testing.T) {
	for text, want := range map[string]string{
		"10/month": "10/month", " 7 / Week\r": "7/week", "5/D": "5/day",
		"5/m": "", "0/day": "", "5": "", "1.5/day": "", "99999999999999/day": "",
	} {
		var q Quota
		if err := q.UnmarshalText([]byte(text)); q.String() != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %q, %v", text, q, err)
		}
	}
}

func TestPeriodsFollowTheCalendar(t *testing.T) {
	for _, c := range []struct {
		zone           string
		per            Period
		at, first, end string
	}{
		{"UTC", Month, "2028-01-31T23:59:59Z", "2028-01-01", "2028-02-01T00:00:00Z"},
		{"UTC", Month, "2028-02-29T00:00:00Z", "2028-02-01", "2028-03-01T00:00:00Z"},
		{"Asia/Tokyo", Month, "2026-12-31T15:00:00Z", "2027-01-01", "2027-01-31T15:00:00Z"},
		{"UTC", Week, "2027-01-03T12:00:00Z", "2026-12-28", "2027-01-04T00:00:00Z"},
		{"Europe/Berlin", Day, "2026-03-28T23:00:00Z", "2026-03-29", "2026-03-29T22:00:00Z"},    // 23 hours
		{"Europe/Berlin", Day, "2026-10-24T22:00:00Z", "2026-10-25", "2026-10-25T23:00:00Z"},    // 25 hours
		{"America/Santiago", Day, "2024-09-07T12:00:00Z", "2024-09-07", "2024-09-08T04:00:00Z"}, // no midnight
		{"Asia/Beirut", Day, "2024-03-30T12:00:00Z", "2024-03-30", "2024-03-30T22:00:00Z"},      // no midnight
		{"America/Havana", Day, "2024-11-02T12:00:00Z", "2024-11-02", "2024-11-03T04:00:00Z"},   // two midnights
		{"Asia/Amman", Day, "2021-10-28T12:00:00Z", "2021-10-28", "2021-10-28T21:00:00Z"},       // two midnights
	} {
		zone, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		at, _ := time.Parse(time.RFC3339, c.at)
		if first, end := c.per.around(at.In(zone)); first != c.first || end.UTC().Format(time.RFC3339) != c.end {
			t.Errorf("%+v gave %s to %s", c, first, end.UTC())
		}
	}
}

func TestAQuotaStartsAfreshAndKeepsItsUseAcrossPlans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // begins at midnight on 1 January, UTC
		l, zone := newLimiter(t, Config{}), time.FixedZone("east", 3*3600)
		free := newRule(t, l, Limit{Quota: Quota{3, Month}, Location: zone})
		pro := newRule(t, l, Limit{Quota: Quota{10, Month}, Location: zone})
		late := pro.Reserve(t.Context(), "k", 2)
		if a, b := admitted(free, "k", 9), admitted(pro, "k", 9); a != 1 || b != 7 {
			t.Errorf("admitted %d and %d, want 1 and 7", a, b)
		}
		d := free.Allow(t.Context(), "k")
		if d.RetryAfter != 31*day-3*time.Hour {
			t.Errorf("got %+v", d)
		}
		time.Sleep(d.RetryAfter)
		admitted(free, "k", 2)
		if late.Settle(t.Context(), 0); admitted(free, "k", 9) != 1 {
			t.Error("want 3 in the new month, and no refund from the old one")
		}
		if u := newRule(t, l, Limit{Quota: Quota{3, Month}}).Usage(t.Context(), "k"); u.Reset != 3*time.Hour {
			t.Errorf("in UTC, got %+v", u)
		}
	})
}

func (f fleet) awaitUsed(t *testing.T, addr, key string, want int) {
	t.Helper()
	client, redisKey := redistest.Client(t, addr), f[0].counterKey(key)
	redistest.Eventually(t, "Redis to hold the quota's use", func() bool {
		taken, _ := client.HGet(t.Context(), redisKey, "taken").Int()
		returned, _ := client.HGet(t.Context(), redisKey, "returned").Int()
		return taken-returned == want
	})
}

func TestAQuotaIsExactAndSurvivesAnEmptyRedis(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		f := newFleet(t, s.Addr(), 3, Limit{Quota: Quota{60, Month}})
		for i := range 30 {
			if d := f[i%3].Allow(t.Context(), "k"); d.Remaining != 59-i {
				t.Fatalf("request %d got %+v", i, d)
			}
		}
		admitted(f[0], "idle", 7)
		s.Kill()
		f.awaitHealth(t, false)
		if a, b := admitted(f[1], "k", 4), admitted(f[2], "k", 40); a != 4 || b != 10 {
			t.Errorf("the outage admitted %d and %d, want 4 and a third of 30", a, b)
		}
		s.Restart()
		f.awaitHealth(t, true)
		f.awaitUsed(t, s.Addr(), "k", 44)
		f.awaitUsed(t, s.Addr(), "idle", 7)

		if err := redistest.Client(t, s.Addr()).FlushAll(t.Context()).Err(); err != nil {
			t.Fatal(err)
		}
		for _, r := range f {
			r.Usage(t.Context(), "k")
		}
		if u := f[0].Usage(t.Context(), "k"); u.Used != 44 || u.Remaining != 16 || !u.Shared {
			t.Errorf("after a flush, got %+v", u)
		}
	})
}

func TestAQuotaCountsOnceAfterABackupIsRestored(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	client, limit := redistest.Client(t, s.Addr()), Limit{Quota: Quota{100, Month}}
	f := newFleet(t, s.Addr(), 3, limit)
	for name, firstBack := range map[string]int{"an instance that remembers": 0, "one that does not": 2} {
		key := f[0].counterKey(name)
		check := func(when string, want int) {
			for range 2 {
				for _, r := range f {
					r.Usage(t.Context(), name)
				}
			}
			if got := f[0].Usage(t.Context(), name).Used; got != want {
				t.Errorf("%s comes first, %s: %d are used, want %d", name, when, got, want)
			}
		}
		admitted(f[0], name, 2)
		backup := client.Dump(t.Context(), key).Val()
		admitted(f[1], name, 1)
		client.Del(t.Context(), key)
		admitted(f[firstBack], name, 1)
		check("after an empty start", 4)
		client.RestoreReplace(t.Context(), key, time.Hour, backup)
		admitted(f[2], name, 1)
		check("after the backup", 5)
		for lost := range 20 {
			client.Del(t.Context(), key)
			f[lost%3].Allow(t.Context(), name)
			check("after many losses", 6+lost)
		}
	}
}

func TestInventedKeysDoNotFillRedis(t *testing.T) {
	t.Parallel()
	bytesEach := map[string]int{"quota": 300, "rate": 130, "ban": 350} // less than a client takes in Redis
	for name, limit := range map[string]Limit{
		"quota": {Quota: Quota{4, Month}},
		"rate":  {Rate: Rate{4, day}},
		"ban":   {Rate: Rate{4, day}, Ban: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const free = 1 << 20
			s := redistest.Real(t, "--maxmemory-policy", "volatile-lru")
			client, f := redistest.Client(t, s.Addr()), newFleet(t, s.Addr(), 2, limit)
			admitted(f[0], "real", 3)
			info := func() map[string]string { return redisinfo.Fields(client.Info(t.Context()).Val()) }
			client.ConfigSet(t.Context(), "maxmemory", strconv.FormatInt(redisinfo.Parse(info()).UsedMemory+free, 10))
			redistest.Eventually(t, "the bound is known", func() bool { return f[0].limiter.link.ServerInfo("").MaxMemory > 0 })

			var clients sync.WaitGroup
			for worker := range 16 {
				clients.Go(func() {
					for i := worker; i < free/bytesEach[name]; i += 16 {
						if !f[0].Allow(t.Context(), strconv.Itoa(i)).Allowed {
							t.Error("a new client was refused")
						}
						if limit.Ban > 0 {
							f[0].ban(strconv.Itoa(i), 0)
						}
					}
				})
			}
			clients.Wait()
			if evicted := info()["evicted_keys"]; evicted != "0" || admitted(f[1], "real", 4) != 1 {
				t.Errorf("Redis has evicted %s keys, or has forgotten a real client", evicted)
			}
			f[0].limiter.noteKey(1<<30, time.Hour) // not even one that comes back has room now
			admitted(f[1], "elsewhere", 4)
			if newcomer, known := admitted(f[0], "new", 4), admitted(f[0], "elsewhere", 4); newcomer < 2 || known != 0 {
				t.Errorf("without room it admitted %d of a new client, and %d of one that had spent all", newcomer, known)
			}
			if more := admitted(f[0], "new", 4); more != 0 {
				t.Errorf("without room it admitted %d beyond the limit", more)
			}
		})
	}
}

func TestAQuotaCountsOnceWhatAHungRedisRunsLate(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	f := newFleetWith(t, s.Addr(), redislink.Config{Instances: 1, Timeout: 300 * ms}, Limit{Quota: Quota{60, Month}})
	admitted(f[0], "k", 2)
	s.Freeze()
	got := admitted(f[0], "k", 5)
	s.Thaw()
	f.awaitHealth(t, true)
	redistest.Eventually(t, "each request to count once", func() bool {
		u := f[0].Usage(t.Context(), "k")
		return u.Shared && u.Used == 2+got
	})
}

func TestAResetReachesTheFleetAndIsNotWrittenOver(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]Limit{"rate": {Rate: perHour(6)}, "quota": {Quota: Quota{6, Month}}} {
		t.Run(name, func(t *testing.T) {
			s := redistest.Real(t)
			f := newFleet(t, s.Addr(), 3, limit)
			for _, r := range f {
				admitted(r, "k", 7)
			}
			if err := f[0].Reset(t.Context(), "k"); err != nil {
				t.Fatal(err)
			}
			for _, r := range f {
				redistest.Eventually(t, "the reset to arrive", func() bool { return admitted(r, "k", 1) == 1 })
			}
			if u := f[0].Usage(t.Context(), "k"); u.Used != 3 {
				t.Errorf("got %+v, want 3 used", u)
			}
			s.Kill()
			if err := f[0].Reset(t.Context(), "k"); err == nil || f[0].Usage(t.Context(), "k").Used != 3 {
				t.Errorf("without Redis a reset gave %v, want an error and no change", err)
			}
		})
	}
}

func TestConcurrencyHoldsAcrossTheFleet(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		f := newFleet(t, s.Addr(), 3, Limit{Concurrency: 4})
		open := make([]Reservation, 30)
		var requests sync.WaitGroup
		for i := range open {
			requests.Go(func() { open[i] = f[i%3].Reserve(t.Context(), "k", 1) })
		}
		requests.Wait()
		held := func(want int) {
			t.Helper()
			redistest.Eventually(t, "the slots to add up", func() bool {
				return f[0].Usage(t.Context(), "k").Used == want && f[1].Usage(t.Context(), "k").Used == want
			})
		}
		held(4)
		s.Restart()
		held(4)
		for i := range open {
			open[i].Settle(t.Context(), 1)
		}
		held(0)

		for worker := range 4 {
			requests.Go(func() {
				for i := range 15 {
					if !spend(f[(worker+i)%3], "workers", 1, 1) {
						t.Error("one of four workers was refused")
					}
				}
			})
		}
		requests.Wait()
		s.Kill()
		f.awaitHealth(t, false)
		if got := admitted(f[0], "k", 4); got != 1 {
			t.Errorf("an instance's share is %d, want 1", got)
		}
	})
}

func TestTheSlotsOfADeadInstanceAreFreed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, redistest.Real(t).Addr(), 3, Limit{Concurrency: 2})
	admitted(f[0], "k", 1)
	admitted(f[1], "k", 1)
	f[0].limiter.link.Close()
	if admitted(f[2], "k", 1) != 0 {
		t.Error("a third request was admitted")
	}
	redistest.Eventually(t, "the dead instance's slot", func() bool { return admitted(f[2], "k", 1) == 1 })
	if admitted(f[2], "k", 1) != 0 {
		t.Error("the live instance lost its slot too")
	}
}
