package gateway

import (
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

func (r *resolver) redis(at field, c Redis) Redis {
	if c.URL = strings.TrimSpace(c.URL); c.URL != "" && !namesOneRedis(c.URL) {
		r.fail(at.key("url"), "must name one server, as in redis://host:6379/0 or rediss://host:6379/0; "+
			"several go in cluster or sentinel, and a password with symbols in password")
	} else if c.URL == "" && r.source != nil && r.source.Given(string(at.key("url"))) {
		r.fail(at.key("url"), "is empty; name a server, or remove the key to run without Redis")
	}
	c.Sentinel = optional(c.Sentinel, func(s Sentinel) Sentinel { return r.sentinel(at.key("sentinel"), s) })
	if c.Cluster = each(at.key("cluster"), c.Cluster, r.address); c.Cluster != nil && len(c.Cluster) == 0 {
		r.fail(at.key("cluster"), "lists no node; write at least one, as host:port")
	}
	ways := []bool{c.URL != "", c.Sentinel != nil, len(c.Cluster) > 0}
	if first := slices.Index(ways, true); first >= 0 && slices.Contains(ways[first+1:], true) {
		r.fail(at, "has more than one of url, sentinel and cluster; keep one")
	}
	if c.SentinelPassword != "" && c.Sentinel == nil && !r.unread(at.key("sentinel")) {
		r.fail(at.key("sentinel_password"), "has no effect without sentinel; Redis's own goes in password")
	}
	c.TLS = optional(c.TLS, func(t TLS) TLS { return r.tls(at.key("tls"), t) })

	c.Prefix = r.name(at.key("prefix"), c.Prefix, "snowshed")
	if strings.ContainsAny(c.Prefix, "{} ") {
		r.fail(at.key("prefix"), "cannot hold braces or spaces; write one word, such as shop")
	}
	c.Timeout = r.duration(at.key("timeout"), c.Timeout, 50*time.Millisecond)
	c.Instances = r.count(at.key("instances"), c.Instances, 1)
	r.rate(at.key("max_rate"), c.MaxRate)
	return c
}

// namesOneRedis returns no error of the parser's, since one can quote the password.
func namesOneRedis(url string) bool {
	options, err := redis.ParseURL(url)
	if err != nil {
		return false
	}
	host, port, err := net.SplitHostPort(options.Addr)
	return options.Network == "unix" || err == nil && validPort(port) && !strings.Contains(host, ",") && options.DB >= 0
}

func (r *resolver) sentinel(at field, s Sentinel) Sentinel {
	if s.Master = strings.TrimSpace(s.Master); s.Master == "" {
		r.fail(at.key("master"), "is missing; give the name under which the sentinels know the master")
	}
	if s.Addrs = each(at.key("addrs"), s.Addrs, r.address); len(s.Addrs) == 0 {
		r.fail(at.key("addrs"), "lists no sentinel; write at least one, as host:port")
	}
	return s
}

func (r *resolver) tls(at field, t TLS) TLS {
	if t.CertFile != "" && t.KeyFile == "" {
		r.fail(at.key("key_file"), "is missing; cert_file needs its key")
	}
	if t.KeyFile != "" && t.CertFile == "" {
		r.fail(at.key("cert_file"), "is missing; key_file needs its certificate")
	}
	return t
}
