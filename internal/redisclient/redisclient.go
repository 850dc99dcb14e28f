// Package redisclient makes the go-redis client that a config describes.
package redisclient

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

// Config holds one of URL, Sentinel and Cluster. Its fields are those of gateway.Redis.
type Config struct {
	URL      string
	Sentinel *Sentinel
	Cluster  []string
	TLS      *TLS
	Timeout  time.Duration

	Username, Password, SentinelPassword string
}

// Sentinel is gateway.Sentinel.
type Sentinel struct {
	Master string
	Addrs  []string
}

// TLS is gateway.TLS.
type TLS struct{ CAFile, CertFile, KeyFile, ServerName string }

// New returns a client that has not connected yet.
//
// It never retries, since a repeated script would charge twice, and it fails
// fast: finding out that Redis is back is the link's job.
func New(r Config) (redis.UniversalClient, error) {
	tlsConfig, err := r.TLS.load()
	if err != nil {
		return nil, err
	}
	// A new connection takes several round trips.
	patience := max(200*time.Millisecond, 4*r.Timeout)
	options := redis.UniversalOptions{
		Addrs: r.Cluster, Username: r.Username, Password: r.Password, TLSConfig: tlsConfig,
		ContextTimeoutEnabled: true, MaxRetries: -1, DialerRetries: 1,
		DialTimeout: patience, ReadTimeout: patience, WriteTimeout: patience,
	}
	switch {
	case r.Sentinel != nil:
		options.MasterName, options.Addrs, options.SentinelPassword = r.Sentinel.Master, r.Sentinel.Addrs, r.SentinelPassword
		return redis.NewFailoverClient(options.Failover()), nil
	case len(r.Cluster) > 0:
		cluster := options.Cluster()
		// Errors do not refresh the slot map, so this is how soon a failover is noticed.
		cluster.ClusterStateReloadInterval = time.Second
		return redis.NewClusterClient(cluster), nil
	}
	return newSingleClient(r.URL, options)
}

// newSingleClient keeps the timeouts and pool sizes that the URL's query sets.
func newSingleClient(url string, ours redis.UniversalOptions) (redis.UniversalClient, error) {
	o, err := redis.ParseURL(url)
	if err != nil {
		return nil, errors.New("redis.url: not a Redis URL") // err can quote the password
	}
	o.Username, o.Password = cmp.Or(ours.Username, o.Username), cmp.Or(ours.Password, o.Password)
	o.TLSConfig = cmp.Or(ours.TLSConfig, o.TLSConfig)
	o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries = ours.ContextTimeoutEnabled, ours.MaxRetries, ours.DialerRetries
	o.DialTimeout = cmp.Or(o.DialTimeout, ours.DialTimeout)
	o.ReadTimeout = cmp.Or(o.ReadTimeout, ours.ReadTimeout)
	o.WriteTimeout = cmp.Or(o.WriteTimeout, ours.WriteTimeout)
	return redis.NewClient(o), nil
}

func (t *TLS) load() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	if t.CAFile != "" {
		pem, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("redis.tls.ca_file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("redis.tls.ca_file: %s holds no PEM certificate", t.CAFile)
		}
	}
	if t.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("redis.tls.cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}
