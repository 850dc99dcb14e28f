package queue

import (
	"hash/maphash"

	"github.com/snowshed/snowshed/queue/internal/tuner"
)

// maxRoutes bounds the routes that are told apart. Further ones share an entry.
const maxRoutes = 512

// route is what is known of one kind of work.
type route struct {
	hash    uint64  // 0: the entry is free
	cost    average // seconds of slot time
	latency tuner.Route
}

// routes keeps hashes, not names, so a new route costs no allocation.
type routes struct {
	seed  maphash.Seed
	table *[maxRoutes]route // made at first use
}

func (rs *routes) find(name string) *route {
	if rs.table == nil {
		rs.seed, rs.table = maphash.MakeSeed(), new([maxRoutes]route)
	}
	hash := max(maphash.String(rs.seed, name), 1)
	for probe := range uint64(8) {
		if r := &rs.table[(hash+probe)%maxRoutes]; r.hash == hash || r.hash == 0 {
			r.hash = hash
			return r
		}
	}
	return &rs.table[hash%maxRoutes]
}

// forgetLatencies drops what an earlier tuner has learned.
func (rs *routes) forgetLatencies() {
	if rs.table != nil {
		for i := range rs.table {
			rs.table[i].latency = tuner.Route{}
		}
	}
}
