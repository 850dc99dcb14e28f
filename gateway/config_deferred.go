package gateway

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/seal"
	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// Idempotency runs a write once for each Idempotency-Key, and gives its repeats the first answer.
type Idempotency struct {
	// TTL is how long an answer is kept. Default 24h.
	TTL time.Duration `yaml:"ttl"`
	// Required refuses a write that has no key, with 400.
	Required bool `yaml:"required"`
	// MaxBody bounds the body of a request that has a key, and that of a stored answer. Default 1MiB.
	MaxBody ByteSize `yaml:"max_body"`
	// MaxPerCaller bounds what the answers of one identity, set of credentials or guest's address take up in Redis in each TTL. Default 256MiB.
	MaxPerCaller ByteSize `yaml:"max_per_caller"`
}

// Defer stores a write that cannot be sent now, answers 202, and replays it later, at most once.
type Defer struct {
	// Repeatable says that the handler stores the Idempotency-Key in its transaction, and so can
	// take a write twice. Writes that fail or time out are then deferred too, and failed replays are tried again.
	Repeatable bool `yaml:"repeatable"`
	// Anonymous says that the route needs no login, as a contact form does not. Writes of callers whom the
	// config's identity does not know are then deferred too, and a 302 or 303 to their replay counts as applied.
	Anonymous bool `yaml:"anonymous"`
	// OrderBy is what writes keep their order within: path, identity, ip, global,
	// none, param:NAME, header:NAME, cookie:NAME or query:NAME. Default: path if
	// the route has parameters, and else identity.
	OrderBy string `yaml:"order_by"`
	// KeepFor is how long a write may wait before it is set aside, and then how long its receipt lasts. Default 24h.
	KeepFor time.Duration `yaml:"keep_for"`
	// Max bounds the route's writes that wait or were set aside. Default 100000.
	Max int `yaml:"max"`
	// MaxBody bounds the body of a request, and that of the answer in its receipt. Default 1MiB.
	MaxBody ByteSize `yaml:"max_body"`
	// WaitReplicas is how many replicas of Redis must have a write before it is acknowledged.
	// Default: all that Redis has, and one if it has had any.
	WaitReplicas int `yaml:"wait_replicas" zero:"ok"`
	// WaitAOF acknowledges a write only once Redis has it on disk. It needs Redis 7.2.
	WaitAOF bool `yaml:"wait_aof"`
	// Volatile acknowledges writes though Redis could lose them in a restart, an eviction or a failover.
	Volatile bool `yaml:"volatile"`
}

func (r *resolver) secret(at resolve.Field, text string) string {
	if text = strings.TrimSpace(text); len(text) < seal.MinSecret && !r.Unread(at) {
		r.Fail(at, `has %d characters, and needs %d; make one with "openssl rand -hex 32"`, len(text), seal.MinSecret)
	}
	return text
}

const defaultReceiptPath = "/_snowshed/receipts/"

var plainPath = regexp.MustCompile(`^(/[-_~A-Za-z0-9.]*[-_~A-Za-z0-9])+/$`)

func (r *resolver) receiptPath(at resolve.Field, path string) string {
	path = strings.TrimSuffix(cmp.Or(strings.TrimSpace(path), defaultReceiptPath), "/") + "/"
	if !plainPath.MatchString(path) {
		r.Fail(at, "%q is not a plain path; write one such as /api/receipts/", yamlconfig.Clip(path))
	}
	return path
}

func (r *resolver) idempotency(at resolve.Field, i Idempotency, t resolve.Template) Idempotency {
	r.forWrites(at, t)
	i.TTL = r.Duration(at.Key("ttl"), i.TTL, 24*time.Hour)
	i.MaxBody = r.maxBody(at.Key("max_body"), i.MaxBody)
	i.MaxPerCaller = resolve.Amount(&r.Checker, at.Key("max_per_caller"), i.MaxPerCaller, 256<<20)
	return i
}

func (r *resolver) deferral(at resolve.Field, d Defer, t resolve.Template) Defer {
	r.forWrites(at, t)
	if !r.hasSecret && !r.Unread("secret") {
		r.Fail(at, "stores requests with their credentials, so it needs a secret; add secret: ${SNOWSHED_SECRET} at the top level")
	}
	usual := "identity"
	if len(t.Params) > 0 {
		usual = "path"
	}
	d.OrderBy = r.Selector(at.Key("order_by"), cmp.Or(strings.TrimSpace(d.OrderBy), usual), t,
		"path", "identity", "ip", "global", "none", "param:NAME", "header:NAME", "cookie:NAME", "query:NAME")
	d.KeepFor = r.Duration(at.Key("keep_for"), d.KeepFor, 24*time.Hour)
	d.Max = r.Count(at.Key("max"), d.Max, 100_000)
	d.MaxBody = r.maxBody(at.Key("max_body"), d.MaxBody)
	d.WaitReplicas = r.Count(at.Key("wait_replicas"), d.WaitReplicas, 0)
	return d
}

func (r *resolver) forWrites(at resolve.Field, t resolve.Template) {
	if httpx.IsSafe(t.Method) {
		r.Fail(at, "is for writes, and this route only reads; a read takes cache or fallback instead")
	}
}

func (r *resolver) maxBody(at resolve.Field, size ByteSize) ByteSize {
	if size > 4<<20 {
		r.Fail(at, "cannot be above 4MiB, since a body goes to Redis in one call")
	}
	return resolve.Amount(&r.Checker, at, size, 1<<20)
}

func (i *Idempotency) compile() *chain.Idempotency {
	if i == nil {
		return nil
	}
	return &chain.Idempotency{TTL: i.TTL, Required: i.Required, MaxBody: int(i.MaxBody), MaxPerCaller: int64(i.MaxPerCaller)}
}

func (d *Defer) compile() *chain.Deferral {
	if d == nil {
		return nil
	}
	return &chain.Deferral{
		OrderBy: d.OrderBy, MaxBody: int(d.MaxBody), Repeatable: d.Repeatable, Anonymous: d.Anonymous,
		Terms: journal.Terms{Max: d.Max, KeepFor: d.KeepFor, Durability: journal.Durability{Replicas: d.WaitReplicas, AOF: d.WaitAOF, Volatile: d.Volatile}},
	}
}
