package bench

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/internal/redistest"
)

// BenchmarkRedisLoad measures what a fleet of each size costs Redis: idle, and
// for each kind of work that reaches it.
func BenchmarkRedisLoad(b *testing.B) {
	for _, size := range []int{3, 30} {
		b.Run(strconv.Itoa(size), func(b *testing.B) { measureRedisLoad(b, size) })
	}
}

func measureRedisLoad(b *testing.B, size int) {
	const operations, idle = 20_000, 10 * time.Second
	addr := redistest.Real(b).Addr()
	client := redistest.Client(b, addr)
	yaml := fmt.Sprintf(`
redis: {url: "redis://%s", timeout: 5s}
routes:
  - {match: "GET /items/:id", cache: {ttl: 1h, tags: ["item:{id}"]}}
  - {match: "GET /other0/:id", limits: [{key: "param:id", rate: 100/s}]}
`, addr)
	var gateways []*gateway.Gateway
	var servers []http.Handler
	for range size {
		gw, e := startGateway(b, yaml), newEcho(1)
		e.Use(echov4.Middleware(gw))
		gateways, servers = append(gateways, gw), append(servers, e)
	}

	cost := func(what string, per float64, work func()) {
		calls := func() (n uint64) {
			for _, gw := range gateways {
				n += gw.Status().Redis.Calls
			}
			return n
		}
		callsBefore, cpuBefore := calls(), redisCPU(client)
		work()
		fmt.Printf("%2d instances, %-28s %7.1f calls, %7.1f µs of Redis's CPU\n",
			size, what+":", float64(calls()-callsBefore)/per, 1e6*(redisCPU(client)-cpuBefore)/per)
	}
	each := func(operation func(i int)) func() { return spread(operations, goroutines, operation) }
	get := func(path string, instanceOffset int) func() {
		return each(func(i int) {
			r := httptest.NewRequestWithContext(b.Context(), http.MethodGet, path+strconv.Itoa(i), nil)
			servers[(i+instanceOffset)%size].ServeHTTP(httptest.NewRecorder(), r)
		})
	}

	fmt.Println()
	cost("an idle second", idle.Seconds(), func() { time.Sleep(idle) })
	cost("a decision on a quiet key", operations, get("/other0/", 0))
	cost("a miss that is rebuilt", operations, get("/items/", 0))
	cost("a hit in Redis", operations, get("/items/", 1))
	cost("an invalidated tag", operations, each(func(i int) {
		if err := gateways[i%size].Invalidate(b.Context(), "item:"+strconv.Itoa(i)); err != nil {
			b.Error(err)
		}
	}))
}

func redisCPU(servers ...*redis.Client) (seconds float64) {
	for _, server := range servers {
		for name, value := range must(server.InfoMap(context.Background(), "cpu").Result())["CPU"] {
			if strings.HasSuffix(name, "_main_thread") {
				seconds += must(strconv.ParseFloat(value, 64))
			}
		}
	}
	return seconds
}
