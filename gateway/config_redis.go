package gateway

import (
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/internal/defaults"
	"github.com/snowshed/snowshed/internal/redisclient"
	"github.com/snowshed/snowshed/limiter"
)

// Redis holds one of URL, Sentinel and Cluster, or none when the application
// passes its own client to New.
type Redis struct {
	// URL names a single server, as redis://host:port/db or rediss://host:port/db.
	URL string `yaml:"url" show:"origin"`
	// Sentinel names a master that Sentinel watches.
	Sentinel *Sentinel `yaml:"sentinel"`
	// Cluster lists nodes of a Redis Cluster, as host:port.
	Cluster []string `yaml:"cluster"`
	// Username is the ACL user. It replaces one in URL.
	Username string `yaml:"username" show:"secret"`
	// Password is that user's password. It replaces one in URL.
	Password string `yaml:"password" show:"secret"`
	// SentinelPassword is the password of the sentinels themselves.
	SentinelPassword string `yaml:"sentinel_password" show:"secret"`
	// TLS encrypts the connections.
	TLS *TLS `yaml:"tls"`
	// Prefix starts every key and channel. Default "snowshed".
	Prefix string `yaml:"prefix"`
	// Timeout bounds each call. Default 50ms.
	Timeout time.Duration `yaml:"timeout"`
	// Instances is the fleet size to assume until Redis has told the real one. Default 1.
	Instances int `yaml:"instances"`
	// MaxRate is the fleet's budget of Redis calls. Default: unlimited.
	MaxRate limiter.Rate `yaml:"max_rate"`
}

// Sentinel finds the current master.
type Sentinel struct {
	// Master is the name under which the sentinels know it.
	Master string `yaml:"master"`
	// Addrs lists the sentinels, as host:port.
	Addrs []string `yaml:"addrs"`
}

// TLS says whom to trust and, if Redis asks, who we are. In YAML, "tls: true"
// means the same as "tls: {}".
type TLS struct {
	// CAFile holds the trusted certificates, as PEM. Default: the system's.
	CAFile string `yaml:"ca_file"`
	// CertFile holds the client certificate, as PEM.
	CertFile string `yaml:"cert_file"`
	// KeyFile holds the client certificate's key, as PEM.
	KeyFile string `yaml:"key_file"`
	// ServerName is the name to expect in the certificate. Default: the host dialled.
	ServerName string `yaml:"server_name"`
}

func (r *resolver) redis(at resolve.Field, c Redis) Redis {
	c.URL = strings.TrimSpace(c.URL)
	if c.URL != "" && !resolve.NamesOneRedis(c.URL) {
		r.Fail(at.Key("url"), "must name one server, as in redis://host:6379/0 or rediss://host:6379/0; "+
			"several go in cluster or sentinel, and a password with symbols in password")
	} else if c.URL == "" && r.Given(at.Key("url")) {
		r.Fail(at.Key("url"), "is empty; name a server, or remove the key to run without Redis")
	}
	c.Sentinel = resolve.Optional(c.Sentinel, func(s Sentinel) Sentinel { return r.sentinel(at.Key("sentinel"), s) })
	c.Cluster = resolve.Each(at.Key("cluster"), c.Cluster, r.Address)
	if c.Cluster != nil && len(c.Cluster) == 0 {
		r.Fail(at.Key("cluster"), "lists no node; write at least one, as host:port")
	}
	ways := []bool{c.URL != "", c.Sentinel != nil, len(c.Cluster) > 0}
	if first := slices.Index(ways, true); first >= 0 && slices.Contains(ways[first+1:], true) {
		r.Fail(at, "has more than one of url, sentinel and cluster; keep one")
	}
	if c.SentinelPassword != "" && c.Sentinel == nil && !r.Unread(at.Key("sentinel")) {
		r.Fail(at.Key("sentinel_password"), "has no effect without sentinel; Redis's own goes in password")
	}
	c.TLS = resolve.Optional(c.TLS, func(t TLS) TLS { return r.tls(at.Key("tls"), t) })

	c.Prefix = r.Name(at.Key("prefix"), c.Prefix, defaults.RedisPrefix)
	if strings.ContainsAny(c.Prefix, "{} ") {
		r.Fail(at.Key("prefix"), "cannot hold braces or spaces; write one word, such as shop")
	}
	c.Timeout = r.Duration(at.Key("timeout"), c.Timeout, defaults.RedisTimeout)
	c.Instances = r.Count(at.Key("instances"), c.Instances, 1)
	r.Rate(at.Key("max_rate"), c.MaxRate)
	return c
}

func (r *resolver) sentinel(at resolve.Field, s Sentinel) Sentinel {
	s.Master = strings.TrimSpace(s.Master)
	if s.Master == "" {
		r.Fail(at.Key("master"), "is missing; give the name under which the sentinels know the master")
	}
	s.Addrs = resolve.Each(at.Key("addrs"), s.Addrs, r.Address)
	if len(s.Addrs) == 0 {
		r.Fail(at.Key("addrs"), "lists no sentinel; write at least one, as host:port")
	}
	return s
}

func (r *resolver) tls(at resolve.Field, t TLS) TLS {
	if t.CertFile != "" && t.KeyFile == "" {
		r.Fail(at.Key("key_file"), "is missing; cert_file needs its key")
	}
	if t.KeyFile != "" && t.CertFile == "" {
		r.Fail(at.Key("cert_file"), "is missing; key_file needs its certificate")
	}
	return t
}

// newRedisClient returns a client that has not connected yet, or nil if r names no server.
func newRedisClient(r *Redis) (redis.UniversalClient, error) {
	if r == nil || r.URL == "" && r.Sentinel == nil && len(r.Cluster) == 0 {
		return nil, nil
	}
	return redisclient.New(redisclient.Config{
		URL: r.URL, Sentinel: (*redisclient.Sentinel)(r.Sentinel), Cluster: r.Cluster, TLS: (*redisclient.TLS)(r.TLS),
		Username: r.Username, Password: r.Password, SentinelPassword: r.SentinelPassword, Timeout: r.Timeout,
	})
}
