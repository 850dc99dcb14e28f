package bench

import (
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

// BenchmarkProxy passes uncached GETs through a proxy that has one core to itself. wrk and the origin share another.
func BenchmarkProxy(b *testing.B) {
	for _, program := range []string{"wrk", "nginx", "taskset"} {
		if _, err := exec.LookPath(program); err != nil {
			fmt.Println("not found:", program)
			b.SkipNow()
		}
	}
	onCore := func(n string, command ...string) []string {
		return slices.Concat([]string{"taskset", "-c", n}, command)
	}
	through := func(name, addr string) contender { return loading(b, name, addr, http.StatusOK, false, onCore("1")...) }
	origin := runNginx(b, "1", "", fmt.Sprintf("default_type application/json; return 200 %q;", kibibyte), onCore("1", "nginx")...)
	redis, uncached := redistest.Real(b).Addr(), setup{route: uncachedRoute}

	contenders := []contender{
		through("proxy", startBinary(b, uncached.yaml(redis, origin), onCore("0", buildBinary(b, ".."))...)),
		through("net/http's proxy", startBinary(b, uncached.yaml(redis, origin), onCore("0", build(b, ".", "./plainproxy"))...)),
		through("nginx", runNginx(b, "1", "upstream origin { server "+origin+"; keepalive 64; keepalive_requests 1000000; }",
			limitInNginx+`proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $http_host;
			proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_pass http://origin;`, onCore("0", "nginx")...)),
	}
	if *beside != "" {
		contenders = append(contenders, through("other proxy", startBinary(b, uncached.yaml(redis, origin), onCore("0", buildBinary(b, *beside))...)))
	}
	all := contest(contenders)
	all.compare("proxy", "nginx")
	all.compare("net/http's proxy", "nginx")
	all.compare("other proxy", "nginx")
}
