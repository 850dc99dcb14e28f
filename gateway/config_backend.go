package gateway

import (
	"cmp"
	"strings"
	"time"

	"github.com/snowshed/snowshed/limiter"
)

func (r *resolver) backend(at field, b Backend) Backend {
	b.URL = r.backendURL(at.key("url"), b.URL)
	b.Timeout = r.duration(at.key("timeout"), b.Timeout, 10*time.Second)
	failures := r.failures
	hasRate := r.rate(at.key("rate"), b.Rate)
	if b.Burst > 0 && !hasRate {
		r.fail(at.key("burst"), "has no effect without a rate; add one such as 500/s, or remove burst")
	}
	b.Burst = r.count(at.key("burst"), b.Burst, b.Rate.Count)
	r.bucket(at, limiter.Limit{Rate: b.Rate, Burst: b.Burst}, failures)
	if b.Queue != nil && !hasRate && b.Concurrency == 0 && !r.unread(at.key("concurrency")) {
		r.fail(at.key("queue"), "has nothing to wait for; give the backend a concurrency or a rate")
	}
	b.Concurrency = r.count(at.key("concurrency"), b.Concurrency, 0)
	b.Queue = optional(b.Queue, func(q Queue) Queue { return r.queue(at.key("queue"), q) })
	b.Breaker = optional(b.Breaker, func(br Breaker) Breaker { return r.breaker(at.key("breaker"), br) })
	b.ReplicaLag = r.duration(at.key("replica_lag"), b.ReplicaLag, 0)
	return b
}

func (r *resolver) backendURL(at field, text string) string {
	if text = strings.TrimSpace(text); text == "" {
		return ""
	}
	u := r.httpURL(at, text)
	if u == nil {
		return text
	}
	if u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
		r.fail(at, "must be scheme, host and port only, since each request's own path and query are forwarded")
	}
	u.Path = ""
	return u.String()
}

func (r *resolver) queue(at field, q Queue) Queue {
	q.Size = r.count(at.key("size"), q.Size, 256)
	q.Wait = r.duration(at.key("wait"), q.Wait, 500*time.Millisecond)
	return q
}

func (r *resolver) breaker(at field, b Breaker) Breaker {
	b.FailureRatio = cmp.Or(b.FailureRatio, 0.5)
	if valid := b.FailureRatio > 0 && b.FailureRatio <= 1; !valid {
		r.fail(at.key("failure_ratio"), "must be above 0 and at most 1, such as 0.5")
	}
	b.MinRequests = r.count(at.key("min_requests"), b.MinRequests, 20)
	b.Window = r.duration(at.key("window"), b.Window, 10*time.Second)
	b.OpenFor = r.duration(at.key("open_for"), b.OpenFor, 5*time.Second)
	b.Slow = r.duration(at.key("slow"), b.Slow, 0)
	b.Probes = r.count(at.key("probes"), b.Probes, 1)
	return b
}
