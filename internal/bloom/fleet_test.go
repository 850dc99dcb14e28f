package bloom

import (
	"strconv"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestOneInstanceBuildsForTheFleet(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		db, client := newTable(50), redistest.Client(t, server.Addr())
		a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
		awaitRefusals(t, a, b)
		mustPass(t, b, create(a, db))
		mustPass(t, a, db.rows...)
		if n := db.listings.Load(); n != 1 || b.Status().IDs != 50 {
			t.Errorf("%d listings; %+v", n, b.Status())
		}

		release := db.hold()
		rebuilt := make(chan error, 1)
		go func() { rebuilt <- a.Rebuild(t.Context()) }()
		redistest.Eventually(t, "the listing begins", func() bool { return db.listings.Load() == 2 })
		during := []string{create(b, db), create(a, db)}
		mustPassUntilComplete(t, b, during...)
		redistest.CheckKeys(t, client, "test")
		release()
		if err := <-rebuilt; err != nil {
			t.Fatal(err)
		}
		mustPassUntilComplete(t, b, db.rows...)
		if keys := client.Keys(t.Context(), stateKey+":*").Val(); len(keys) != a.size.chunks {
			t.Errorf("a generation has %d chunks, and Redis holds %v", a.size.chunks, keys)
		}
		redistest.CheckKeys(t, client, "test")
	})
}

func TestDistrustReachesTheFleet(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		db := newTable(10)
		a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
		awaitRefusals(t, a, b)
		unnamed := db.insert()
		a.Distrust(t.Context())
		mustPassUntilComplete(t, b, unnamed)
	})
}

func TestTheFleetPacesItsRebuilds(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		db := newTable(10)
		fleet := []*Filter{instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())}
		started := time.Now()
		for i := range 40 {
			fleet[i%3].Distrust(t.Context())
			time.Sleep(100 * time.Millisecond)
		}
		// Pauses of 1, 2, 4... seconds allow n listings in 2^(n-1) - 1 seconds.
		n := db.listings.Load()
		if took := time.Since(started); n > 0 && took < (1<<(n-1)-1)*minPause {
			t.Errorf("%d listings in %v", n, took)
		}
	})
}

func TestAnInstanceCutOffAloneTakesCreates(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		db, proxy := newTable(10), redistest.NewProxy(t, server.Addr())
		b := instance(t, server.Addr(), db.config())
		awaitRefusals(t, b)
		a := instance(t, proxy.Addr(), db.config())
		awaitRefusals(t, a, b)

		proxy.Cut()
		mustPass(t, b, create(a, db))
		if err := b.Rebuild(t.Context()); err != nil {
			t.Fatal(err)
		}
		mustPass(t, b, create(a, db))
		if status := b.Status(); status.Complete || status.Silent != 1 || a.Status().Complete {
			t.Errorf("while one is cut off: %+v, %+v", status, a.Status())
		}

		// Redis forgets the silent instance; its peer does not.
		redistest.Client(t, server.Addr()).FlushAll(t.Context())
		if err := b.Rebuild(t.Context()); err != nil {
			t.Fatal(err)
		}
		mustPass(t, b, create(a, db))

		proxy.Mend()
		mustPassUntilComplete(t, b, db.rows...)
	})
}

func TestOwedIDsAreDeliveredWithoutARebuild(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		db, proxy := newTable(10), redistest.NewProxy(t, server.Addr())
		a := instance(t, proxy.Addr(), db.config())
		awaitRefusals(t, a)
		proxy.Cut()
		create(a, db)
		if waits := time.Until(a.store.(*fleetStore).leaseEnds()); waits > 0 {
			t.Errorf("the next create would wait %v", waits)
		}
		for range 2 * addBatch {
			create(a, db)
		}
		proxy.Mend()
		awaitRefusals(t, a)
		mustPass(t, a, db.rows...)
		if n := db.listings.Load(); n != 1 {
			t.Errorf("%d listings", n)
		}
	})
}

func (s *fleetStore) leaseEnds() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.promised
}

func TestTooMuchDebtBecomesARebuild(t *testing.T) {
	t.Parallel()
	db, proxy := newTable(10), redistest.NewProxy(t, redistest.Mini(t).Addr())
	a := instance(t, proxy.Addr(), db.config())
	awaitRefusals(t, a)
	proxy.Cut()
	id := db.insert()
	a.store.add(t.Context(), append(make([]digest, maxOwed), digestOf(id)))
	proxy.Mend()
	mustPassUntilComplete(t, a, id)
	if n := db.listings.Load(); n != 2 {
		t.Errorf("%d listings", n)
	}
}

func TestADeadBuilderIsReplacedAndForgotten(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		stuck, db, proxy := newTable(10), newTable(10), redistest.NewProxy(t, server.Addr())
		stuck.hold()
		instance(t, proxy.Addr(), stuck.config())
		redistest.Eventually(t, "the listing begins", func() bool { return stuck.listings.Load() == 1 })
		cfg := db.config()
		cfg.forgetAfter = 2 * time.Second
		heir := instance(t, server.Addr(), cfg)
		proxy.Cut()
		mustPassUntilComplete(t, heir, db.rows...)
	})
}

func TestLeavingCleanlyCostsNothing(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		db := newTable(10)
		a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
		awaitRefusals(t, a, b)
		a.Close()
		if err := b.Rebuild(t.Context()); err != nil {
			t.Fatal(err)
		}
		late := create(a, db)
		time.Sleep(lease + beatEvery)
		mustPassUntilComplete(t, b, late)
		if n := db.listings.Load(); n != 2 {
			t.Errorf("%d listings", n)
		}

		// With nobody running, nobody reports what is created.
		b.Close()
		unreported := db.insert()
		mustPassUntilComplete(t, instance(t, server.Addr(), db.config()), unreported)
	})
}

func TestARolloutChangesTheCapacity(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		db := newTable(20)
		old := instance(t, server.Addr(), db.config())
		awaitRefusals(t, old)
		cfg := db.config()
		cfg.Capacity, cfg.FalsePositives = 300_000, 0.01
		bigger := instance(t, server.Addr(), cfg)
		redistest.Eventually(t, "the new size is in use", func() bool {
			mustPass(t, old, create(bigger, db))
			mustPass(t, bigger, create(old, db))
			return old.Status().Bytes == bigger.size.bytes()
		})
		time.Sleep(minPause + 2*beatEvery)
		mustPassUntilComplete(t, old, db.rows...)
		if n := db.listings.Load(); n != 2 {
			t.Errorf("%d listings", n)
		}
	})
}

func TestOnACluster(t *testing.T) {
	t.Parallel()
	db, client := newTable(50), redistest.Cluster(t).Client()
	for i, name := range []string{"products", "odd } {name"} {
		cfg := db.config()
		cfg.Name, cfg.Link = name, connect(t, client, 2*time.Second)
		f := open(t, cfg)
		awaitRefusals(t, f)
		added := "added " + strconv.Itoa(i)
		f.Add(t.Context(), added)
		mustPassUntilComplete(t, f, append(db.rows, added)...)
	}
	redistest.CheckKeys(t, client, "test")
}
