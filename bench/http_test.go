package bench

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

const connections = 32

func BenchmarkHTTP(b *testing.B) {
	if _, err := exec.LookPath("wrk"); err != nil {
		fmt.Println("not found: wrk, so nothing is measured over HTTP")
		b.SkipNow()
	}
	redis, doomed := redistest.Real(b), redistest.Real(b)
	bare := serve(b, newEcho(0))
	cached := serve(b, protectedEcho(b, redis.Addr(), setup{route: cachedRoute}))

	frozen := loading(b, "cached, Redis frozen", serve(b, protectedEcho(b, doomed.Addr(), setup{route: cachedRoute})), http.StatusOK, true)
	doomed.Freeze()
	defer doomed.Thaw()

	minimal, binary := setup{route: cachedRoute, minimalHeaders: true}, buildBinary(b, "..")
	contenders := []contender{
		loading(b, "uncached", serve(b, protectedEcho(b, redis.Addr(), setup{route: uncachedRoute})), http.StatusOK, true),
		loading(b, "bare Echo", bare, http.StatusOK, true),
		loading(b, "fields and deadline only", serve(b, leastEcho()), http.StatusOK, true),
		loading(b, "cached", cached, http.StatusOK, true),
		frozen,
		loading(b, "refused", serve(b, protectedEcho(b, redis.Addr(), setup{route: floodedRoute})), http.StatusTooManyRequests, true),
		loading(b, "cached, 10 routes", serve(b, protectedEcho(b, redis.Addr(), setup{route: cachedRoute, otherRoutes: 9})), http.StatusOK, true),
		loading(b, "cached, 1000 routes", serve(b, protectedEcho(b, redis.Addr(), setup{route: cachedRoute, otherRoutes: 999})), http.StatusOK, true),
		loading(b, "by hand", serve(b, handWiredEcho(b, redis.Addr())), http.StatusOK, true),
		loading(b, "binary", startBinary(b, setup{route: cachedRoute}.yaml(redis.Addr(), bare), binary), http.StatusOK, false),
		loading(b, "minimal, cached", serve(b, protectedEcho(b, redis.Addr(), minimal)), http.StatusOK, true),
		loading(b, "minimal, uncached", serve(b, protectedEcho(b, redis.Addr(), setup{route: uncachedRoute, minimalHeaders: true})), http.StatusOK, true),
		loading(b, "minimal, binary", startBinary(b, minimal.yaml(redis.Addr(), bare), binary), http.StatusOK, false),
	}
	for _, p := range peers {
		if program, err := exec.LookPath(p.program); err != nil {
			fmt.Println("not found:", p.program)
		} else {
			contenders = append(contenders, loading(b, p.name, p.start(b, program, bare), http.StatusOK, false))
		}
	}

	all := contest(contenders)
	for _, ours := range []string{"cached", "binary", "minimal, cached", "minimal, binary"} {
		all.compare(ours, "bare Echo")
		all.compare(ours, "by hand")
		all.compare(ours, "Varnish")
		all.compare(ours, "nginx")
	}
	all.compare("bare Echo", "by hand")
	all.compare("uncached", "bare Echo")
	all.compare("minimal, uncached", "bare Echo")
	all.compare("fields and deadline only", "bare Echo")
	all.compare("refused", "cached")
	all.compare("cached, Redis frozen", "cached")
	all.compare("cached, 1000 routes", "cached, 10 routes")
}

var (
	wrkRequests = regexp.MustCompile(`(\d+) requests in`)
	wrkRate     = regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)
	wrkP99      = regexp.MustCompile(`(?m)^\s+99%\s+(\S+)`)
	wrkRefused  = regexp.MustCompile(`Non-2xx or 3xx responses: (\d+)`)
)

// loading measures the server at addr with wrk, once it answers with status. before goes in front of the command.
func loading(b *testing.B, name, addr string, status int, inProcess bool, before ...string) contender {
	url := "http://" + addr + "/items/1"
	redistest.Eventually(b, name+" answers "+strconv.Itoa(status), func() bool {
		res, err := http.DefaultClient.Do(must(http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)))
		return err == nil && res.Body.Close() == nil && res.StatusCode == status
	})
	return contender{name, func() sample {
		allocated := mallocs()
		command := slices.Concat(before, []string{"wrk", "--latency", "-t1", "-c" + strconv.Itoa(connections), "-d" + window.String(), url})
		out := must(exec.CommandContext(b.Context(), command[0], command[1:]...).Output())
		allocated = mallocs() - allocated

		field := func(in *regexp.Regexp) string {
			if found := in.FindSubmatch(out); found != nil {
				return string(found[1])
			}
			return "0"
		}
		number := func(in *regexp.Regexp) float64 { return must(strconv.ParseFloat(field(in), 64)) }
		requests, refused := number(wrkRequests), number(wrkRefused)
		if wrong := map[bool]float64{true: refused, false: requests - refused}[status == http.StatusOK]; requests == 0 || wrong > 0 {
			b.Errorf("%s: %.0f of %.0f answers were not %d", name, wrong, requests, status)
		}
		s := sample{perSecond: number(wrkRate), p99: must(time.ParseDuration(field(wrkP99))), allocs: unknown}
		if inProcess {
			s.allocs = allocated / requests
		}
		return s
	}}
}
