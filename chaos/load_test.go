package chaos

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"time"
)

// visit is one request and what became of it.
type visit struct {
	route, id    string
	instance     int
	began, ended time.Time

	status     int
	version    int // of the row, in a 200
	degraded   string
	retryAfter string
	queried    bool // it reached the database
}

type visitKey struct{}

func (v visit) ok() bool { return v.status == http.StatusOK }

func (r *rig) visit(instance int, route, id string) visit {
	v := visit{route: route, id: id, instance: instance}
	method := http.MethodGet
	if route == "restock" || route == "reprice" {
		method = http.MethodPut
	}
	request, _ := http.NewRequestWithContext(context.WithValue(context.Background(), visitKey{}, &v), method, "http://shop.test/"+route+"/"+id, nil)
	response := httptest.NewRecorder()

	v.began = time.Now()
	r.fleet[instance].server.ServeHTTP(response, request)
	v.ended = time.Now()

	v.status = response.Code
	v.version, _ = strconv.Atoi(response.Body.String())
	v.degraded, v.retryAfter = response.Header().Get("Snowshed-Degraded"), response.Header().Get("Retry-After")
	return v
}

// stream is steady traffic to one route.
type stream struct {
	route     string
	perSecond int
	ids       int // how many it goes round; 0 for a new one each time
}

const (
	products = 3
	stocks   = 2
)

// usualTraffic is over each limit, and reads rows while it writes them.
var usualTraffic = []stream{
	{route: "sale", perSecond: saleLimit.offered, ids: 1},
	{route: "quota", perSecond: 6, ids: 1},
	{route: "search", perSecond: searchRate.offered, ids: 1},
	{route: "product", perSecond: 36, ids: products},
	{route: "stock", perSecond: 9, ids: stocks},
	{route: "restock", perSecond: 2, ids: stocks},
}

func (s stream) id(n int) string {
	if s.ids == 0 {
		return "new" + strconv.Itoa(n)
	}
	return strconv.Itoa(n / fleetSize % s.ids)
}

func evenly(n int) (instance int) { return n % fleetSize }

// offer sends s until it is stopped, and never waits for an answer. A
// stalled machine sends less, so checks go by the visits and not by perSecond.
func (r *rig) offer(s stream, spread func(n int) int, record func(visit)) (stop func()) {
	ctx, stop := context.WithCancel(r.loadLife)
	r.load.Go(func() {
		tick := time.NewTicker(time.Second / time.Duration(s.perSecond))
		defer tick.Stop()
		for n := 0; ; n++ {
			select {
			case <-tick.C:
			case <-ctx.Done():
				return
			}
			runtime.Gosched() // short of CPU, the load gives way to the gateways and to miniredis
			r.load.Go(func() { record(r.visit(spread(n), s.route, s.id(n))) })
		}
	})
	return stop
}

// every repeats act until the function that it returns is called.
func (r *rig) every(pause time.Duration, act func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			act()
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
	}()
	stop = func() { cancel(); <-done }
	r.t.Cleanup(stop)
	return stop
}

func idsUpTo(count int) (ids []string) {
	for n := range count {
		ids = append(ids, strconv.Itoa(n))
	}
	return ids
}
