package gateway

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
)

func resolvedYAML(t *testing.T, text string) Config {
	t.Helper()
	c, err := ParseConfig([]byte(text))
	if err == nil {
		c, err = c.resolved()
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestConfigDefaults(t *testing.T) {
	got := resolvedYAML(t, `
admin: {}
trusted_proxies: [10.1.2.3/8, "::ffff:127.0.0.1"]
backends: {db: {rate: 500/s, queue: {}, breaker: {slow: 1s}}}
filters: {ids: {url: "http://127.0.0.1/ids"}}
changes: {}
warmup: {}
routes:
  - {match: "/p/:id", backend: db, limits: [{rate: 5/m}], cache: {}, fallback: {}, creates: {filter: ids}}
`)
	want := Config{
		Listen: "127.0.0.1:8080", Admin: &Admin{Listen: "127.0.0.1:9090"}, Mode: Enforce,
		Redis:          &Redis{Prefix: "snowshed", Timeout: 50 * time.Millisecond, Instances: 1},
		TrustedProxies: []string{"10.0.0.0/8", "127.0.0.1/32"},
		Memory:         Memory{Cache: 64 << 20, LimiterKeys: 100_000},
		Busy:           Busy{Message: "System busy, please try again shortly."},
		AccessLog:      AccessLog{Requests: "problems"},
		Backends: map[string]Backend{"db": {
			Timeout: 10 * time.Second, untimed: true, Rate: limiter.Rate{Count: 500, Per: time.Second}, Burst: 500,
			Queue:   &Queue{Size: 256, Wait: 500 * time.Millisecond},
			Breaker: &Breaker{FailureRatio: 0.5, MinRequests: 20, Window: 10 * time.Second, OpenFor: 5 * time.Second, Slow: time.Second, Probes: 1},
		}},
		Filters: map[string]Filter{"ids": {Capacity: 1_000_000, FalsePositives: 0.03, URL: "http://127.0.0.1/ids", RebuildEvery: time.Hour}},
		Changes: &Changes{Stream: "changes", Group: "snowshed"},
		Warmup:  &Warmup{Timeout: time.Minute},
		Routes: []Route{{
			Name: "/p/:id", Match: "/p/:id", Mode: Enforce, Backend: "db", Timeout: 10 * time.Second, untimed: true, Slow: time.Second,
			Limits:   []Limit{{Key: "ip", Rate: limiter.Rate{Count: 5, Per: time.Minute}, Burst: 5}},
			Cache:    &Cache{Jitter: new(0.1), MaxSize: 1 << 20},
			Creates:  &Creates{Filter: "ids", From: "location"},
			Fallback: &Fallback{Status: 200, ContentType: "text/plain; charset=utf-8"},
		}},
	}
	want.fromYAML = true
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if again, err := got.resolved(); err != nil || !reflect.DeepEqual(again, want) {
		t.Errorf("resolving twice gave %+v, %v", again, err)
	}
}

func TestConfigSpellings(t *testing.T) {
	const plain = `
memory: {cache: 1MiB, limiter_keys: 20000}
backends: {db: {concurrency: 4, breaker: {}}}
routes:
  - match: GET /a
    mode: "off"
    priority: high
    limits: [{key: "header:X-Token", rate: 100/s}]
    cache: {ttl: 90s, jitter: 0.25, stale_if_error: 24h, tags: [all], public: true, ignore_query: ["*"]}
`
	t.Setenv("SLOTS", "4")
	for name, text := range map[string]string{
		"windows": "\uFEFF" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"version": "\uFEFF# a comment\r\n%YAML 1.2\r\n---" + plain,
		"markers": "---" + plain + "---\n# ${UNSET}\n",
		"loose": `
Memory: {Cache: 1024 kib, limiterKeys: 20_000}
backends: {db: {concurrency: ${SLOTS}, breaker: on, queue: false}}
ROUTES:
  - match: "  get   /a "
    mode: OFF
    priority: " High"
    limits: [{key: "HEADER: x-token", rate: 100 / sec, wait: 0}]
    cache: {ttl: 1 min 30 S, jitter: 25%, stale-if-error: "${UNSET:-1d}", tags: all, public: yes, query: []}
    expires:
`,
		"anchors": `
x-a: &a {ttl: 1s, jitter: 0.25, tags: [all]}
x-b: &b {<<: *a, stale_if_error: 24h, public: true}
x-limit: &limit {key: "header:X-Token", rate: 100/s}
memory: {cache: 1MiB, limiter_keys: 20000}
backends: {db: {concurrency: 4, breaker: {}}}
routes:
  - {match: GET /a, mode: off, priority: high, limits: [*limit], cache: {<<: [*b, {jitter: 1}], ttl: 90s, ignore_query: ["*"]}}
`,
	} {
		if got, want := resolvedYAML(t, text), resolvedYAML(t, plain); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\ngot  %+v\nwant %+v", name, got, want)
		}
	}
}

func TestConfigVariablesStayText(t *testing.T) {
	const value = "a: [b}\n# ${OTHER} \"c\" "
	t.Setenv("SECRET", value)
	c := resolvedYAML(t, `
redis: {password: ${SECRET}, username: 007}
busy: {message: "$${SECRET} costs $5 or $$6"}`)
	if c.Redis.Password != value || c.Redis.Username != "007" || c.Busy.Message != "${SECRET} costs $5 or $$6" {
		t.Errorf("got %q, %q, %q", c.Redis.Password, c.Redis.Username, c.Busy.Message)
	}
}

func TestConfigErrorsHideSecrets(t *testing.T) {
	t.Setenv("SECRET", "Hunter2")
	for _, text := range []string{
		`redis: {url: "redis://u:hunter2@host:port"}`, `redis: {url: "redis://u:hunter2%@host"}`,
		`redis: {password:hunter2}`, `redis: {password: a,hunter2}`, `redis: {password: *hunter2}`, `redis: {password: !hunter2 }`,
		`redis: {password: "${hunter2"}`, `redis: {pasword: hunter2}`, `redis: {password: [hunter2]}`, `redis: redis://u:hunter2@host`,
		`backends: {db: {url: "http://u:hunter2@host"}}`, `redis: {timeout: "${SECRET}"}`, `redis: {max_rate: "${SECRET}"}`,
		`mode: ${SECRET}`, `routes: [{match: "${SECRET} /a"}]`, `routes: [{match: /a, backend: "${SECRET}"}]`,
		`routes: [{match: /a, priority: "${SECRET}"}]`, `trusted_proxies: ${SECRET}`,
	} {
		if _, err := ParseConfig([]byte(text)); err == nil || strings.Contains(strings.ToLower(err.Error()), "hunter2") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

// Each mistake gives exactly one error, with none that only follows from it.
func TestConfigMistakes(t *testing.T) {
	route := func(keys string) string { return `routes: [{match: "GET /p/:id", ` + keys + `}]` }
	write := func(keys string) string { return `routes: [{match: "put /p/:id", ` + keys + `}]` }
	backend := func(keys string) string { return `backends: {db: {` + keys + `}}` }
	shared := func(keys string) string {
		return `routes: [{match: /a, limits: [{name: n, rate: 5/s}]}, {match: /b, limits: [{name: n, ` + keys + `}]}]`
	}
	for _, c := range [][2]string{
		{"# nothing", "line 1: the file is empty"},
		{"- a", `line 1: expected "key: value" pairs`},
		{"mode: off\n---\nmode: off", "line 2: a second document"},
		{"redis:\n\turl: x", "line 2: not valid YAML"},
		{"routes:\n  - match: /a\n    cache:\n      ttl: 5s\n     jitter: 0", "line 5: not valid YAML"},
		{"routes:\n  - match: /a\n    cache: {ttl: 5s\n    priority: low", "line 3: not valid YAML"},
		{"routes:\n  - match: /a\n    invalidates: [p:{id}]", "line 3: not valid YAML"},
		{"mode: off\n\nbusy: {message: \"\xff\"}", "line 3: not valid YAML"},
		{"mode: off\nbusy: *absent", "line 2: not valid YAML: an alias has no anchor"},
		{"mode: off\nMode: off", "line 2: Mode: duplicate key, given first on line 1"},
		{"mode: shadwo", `mode: unknown mode "shadwo"; did you mean "shadow"?`},
		{"colour: red", "colour: unknown key; use one of listen, admin"},
		{"listen: 8080", "listen: must be a host and a port"},
		{"listen: ${UNSET}", "listen: the environment variable UNSET is not set"},
		{"admin: {listen: ':9090'}", "admin.listen: reaches beyond loopback"},
		{"admin: {listen: ':9090', token: '${UNSET}'}", "admin.token: the environment variable"},
		{"admin: {token: pässword}", "admin.token: travels in a header"},
		{"filters: {ids: {capacity: 3000000000}}", "filters.ids.capacity: a capacity of"},
		{route("cache: {max_size: 65MiB}"), "cache.max_size: cannot be above 64MiB"},
		{route("limits: [{rate: 1/d, burst: 100000}]"), "limits[0]: invalid Burst"},
		{route("limits: [{rate: 1/d, wait: 400d}]"), "limits[0]: invalid Wait"},
		{route("limits: [{rate: 1/s, burst: 10000, plans: {pro: 1000000/s}}]"), "plans.pro: invalid Burst"},
		{backend("rate: 1/d, burst: 100000"), "backends.db: invalid Burst"},
		{"admin: {listen: '127.0.0.1:8080'}", "admin.listen: is also"},
		{"trusted_proxies:\n - 10.0.0.1\n - 10.0.0.0/33", "line 3: trusted_proxies[1]:"},
		{"credentials: {headers: ['X Token']}", "credentials.headers[0]:"},
		{"memory: {cache: 64}", "memory.cache: is under 1KiB"},
		{"memory: {cache: '1,5MiB'}", "is not a size"},
		{"memory: {limiter_keys: 100.000}", "is not a whole number"},
		{"redis: {url: 'localhost:6379'}", "redis.url: must name one server"},
		{"redis: {url: 'redis://a,b'}", "redis.url: must name one server"},
		{"redis: {url: ''}", "redis.url: is empty"},
		{"redis: {url: 'redis://a', cluster: ['b:1']}", "redis: has more than one"},
		{"redis: {sentinel: {addrs: ['a:1']}}", "redis.sentinel.master: is missing"},
		{"redis: {tls: {cert_file: a}}", "redis.tls.key_file: is missing"},
		{"redis: {prefix: '{a}'}", "redis.prefix: cannot hold braces"},
		{"filters: {f: {false_positives: 3}}", "filters.f.false_positives: must lie"},
		{"warmup: {urls: [/a]}", "warmup.urls[0]: must be a URL"},
		{backend("url: 'localhost:9000'"), "backends.db.url: must be a URL"},
		{backend("url: 'http://a/b'"), "backends.db.url: must be scheme, host and port"},
		{backend("timeout: 5"), `backends.db.timeout: "5" has no unit`},
		{backend("timeout: 0s"), "backends.db.timeout: must be above zero"},
		{backend("timeout: -1s"), "backends.db.timeout: cannot be negative"},
		{backend("timeout: "), "backends.db.timeout: has no value"},
		{backend("timeout:5s"), "backends.db.timeout: needs a space"},
		{backend("burst: 5"), "backends.db.burst: has no effect"},
		{backend("queue: {}"), "backends.db.queue: has nothing to wait for"},
		{backend("queue: {}, concurrency: 0"), "backends.db.concurrency: must be above zero"},
		{backend("queue: {}, burst: 5, rate: 0/s"), "backends.db.rate:"},
		{backend("breaker: {failure_ratio: 50}"), "failure_ratio: must be above 0 and at most 1"},
		{backend("") + "\n" + route("backend: DB"), `line 2: routes[0].backend: unknown backend "DB"; did you mean "db"?`},
		{"backend: {db: {}}\n" + route("backend: db"), `backend: unknown key; did you mean "backends"?`},
		{"routes: [{name: a}]", "routes[0].match: is missing"},
		{"routes: [{match: GTE /a}]", `unknown method "GTE"; did you mean "GET"?`},
		{"routes: [{match: '/p/{id}', invalidates: ['p:{id}']}]", `routes[0].match: a path parameter is written ":id"`},
		{"routes:\n- match: /:a\n- match: /:b", "line 3: routes[1].match: is a duplicate: routes[0]"},
		{"routes: [{match: /a, name: n}, {match: /b, name: n}]", "routes[1].name: is a duplicate"},
		{"routes:\n- match: /a\n  cache:\n  priority: low", "line 3: routes[0].cache: has nothing under it"},
		{route("priority: urgent"), "routes[0].priority:"},
		{route("slow: 1s"), "routes[0].slow: has no effect"},
		{route("params: {sku: a}"), `params.sku: the route has no parameter "sku"`},
		{route("params: {id: 'a)|(b'}"), "is not a regular expression"},
		{route("params: {id: [0-9]}"), "params.id: must be a single value"},
		{route("limits: [{rte: 5/s}]"), `limits[0].rte: unknown key; did you mean "rate"?`},
		{route("limits: [{}]"), "limits[0].rate: is missing"},
		{route("limits: [{rate: 5/s, key: user}]"), `"user" is not known; use one of global`},
		{route("limits: [{rate: 5/s, key: header}]"), "needs a name"},
		{route("limits: [{rate: 5/s, key: 'param:ID'}]"), `did you mean "id"?`},
		{route("limits: [{rate: 5/s, name: é}]"), "printable ASCII"},
		{route("limits: [{rate: 5/s, name: n}, {rate: 5/m, name: n}]"), "two limits named"},
		{shared("rate: 6/s"), "routes[1].limits[0].rate: differs"},
		{shared("rate: 5/s, burst: 6"), "burst: differs"},
		{shared("rate: 5/s, plans: {pro: 9/s}"), "plans: differs"},
		{shared("rate: 5/s, key: global"), "key: differs"},
		{route("cache: {tags: ['p:{sku}']}"), `cache.tags[0]: the route has no parameter "sku"`},
		{route("cache: {query: [a], ignore_query: [b]}"), "contradicts query"},
		{route("cache: {query: 'a, b'}"), "must be a list"},
		{route("cache: {per: identity, public: true}"), "contradicts per"},
		{route("cache: {ttl: 5s, slide_up_to: 5s}"), "slide_up_to: needs a ttl"},
		{route("cache: {jitter: 10}"), "jitter: is a share"},
		{route("exists: {filter: f, param: id}"), `unknown filter "f"`},
		{route("fallback: {status: 99}"), "from 200 to 599"},
		{route("fallback: {content_type: json}"), "is not a media type"},
		{write("fallback: {body: ok}"), "fallback.status: a 2xx fallback"},
		{write("cache: {}"), "only reads are stored"},
	} {
		_, err := ParseConfig([]byte(c[0]))
		if err == nil || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\n got: %v\nwant: %s", c[0], err, c[1])
		}
	}
}

func TestLoadConfigReportsEveryErrorInOrder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "g.yaml")
	text := "routes:\n  - match: /a\n    backend: db\n    timeout: 5\n    cahce: {}\nmode: on\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := LoadConfig(path)
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != 4 {
		t.Fatal(err)
	}
	for i, line := range lines {
		if !strings.HasPrefix(line, fmt.Sprintf("%s:%d: ", path, i+3)) {
			t.Errorf("error %d is %s", i, line)
		}
	}
}

func TestConfigFileIsBounded(t *testing.T) {
	chain := func(levels int, link string) string {
		text := "x-0: &a0 {ttl: 1s}\n"
		for i := 1; i <= levels; i++ {
			text += fmt.Sprintf("x-%d: &a%[1]d ", i) + strings.ReplaceAll(link, "*", fmt.Sprint("*a", i-1)) + "\n"
		}
		return text
	}
	for text, want := range map[string]string{
		"#" + strings.Repeat(" ", 4<<20):                "the limit is 4 MiB",
		chain(12, "[*,*,*,*,*,*,*,*,*,*]"):              "too large with each alias written out",
		chain(100, "{<<: *}"):                           "nest too deep",
		"routes: &self [*self]":                         "nest too deep",
		"routes: [" + strings.Repeat("{},", 2000) + "]": "stopped after 1000 errors",
	} {
		if _, err := ParseConfig([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %s", err, want)
		}
	}
}

func TestValidateChecksWhatOnlyCodeCanGetWrong(t *testing.T) {
	err := Config{
		Filters: map[string]Filter{"f": {}},
		Routes:  []Route{{Match: "/a", Priority: queue.Critical + 1, Limits: []Limit{{Rate: limiter.Rate{Count: 5}, OnOutage: 9}}}},
	}.Validate()
	for _, want := range []string{"filters.f: has no source", "routes[0].priority:", "limits[0].rate:", "limits[0].on_outage:"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("no %q in %v", want, err)
		}
	}
}

func TestResolvingLeavesTheCallersConfigAlone(t *testing.T) {
	text, err := os.ReadFile("../gateway.example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	mine, _ := ParseConfig(text)
	untouched, _ := ParseConfig(text)
	c, err := mine.resolved()
	if err != nil {
		t.Fatal(err)
	}
	c.Routes[0].Params["id"], c.Routes[0].Cache.Tags[0], c.Backends["db"].Queue.Size = "x", "x", 1
	if !reflect.DeepEqual(mine, untouched) {
		t.Error("the copy shares memory with the original")
	}
}

func TestResolveRouteWithoutAMatch(t *testing.T) {
	c := resolvedYAML(t, `{mode: shadow, backends: {db: {}}, routes: [{match: /a, limits: [{name: n, rate: 5/s}]}]}`)
	route := Route{Backend: "db", Invalidates: []string{"p:{id}"}}
	if got, err := c.resolveRoute(route); err != nil || got.Mode != Shadow || got.Timeout != 10*time.Second {
		t.Errorf("got %+v, %v", got, err)
	}
	route.Match, route.Limits = "/b", []Limit{{Name: "n", Rate: limiter.Rate{Count: 6, Per: time.Second}}}
	if _, err := c.resolveRoute(route); !strings.Contains(fmt.Sprint(err), "rate: differs") || !strings.Contains(fmt.Sprint(err), "no parameter") {
		t.Errorf("got %v", err)
	}
}

func FuzzParseConfig(f *testing.F) {
	for _, seed := range []string{"{}", "a: &a [*a]", "<<: 1", "? [a]\n: b", "routes: [{match: '/:a', limits: [{rate: 1/s}], cache: {ttl: 1d}}]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := ParseConfig(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "line ") {
				t.Fatalf("no line in %v", err)
			}
			return
		}
		once, err := c.Effective()
		if twice, errAgain := once.Effective(); err != nil || errAgain != nil || !reflect.DeepEqual(once, twice) {
			t.Fatalf("%+v (%v) became %+v (%v)", once, err, twice, errAgain)
		}
	})
}

func BenchmarkParseConfig(b *testing.B) {
	for _, routes := range []int{1000, 10_000} {
		text := []byte("backends: {db: {}}\nroutes:\n")
		for i := range routes {
			text = fmt.Appendf(text, "- {match: GET /r%d/:id, backend: db, limits: [{rate: 9/s}], cache: {ttl: 5s, tags: ['r:{id}']}}\n", i)
		}
		b.Run(fmt.Sprint(routes, " routes"), func(b *testing.B) {
			for b.Loop() {
				if _, err := ParseConfig(text); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
