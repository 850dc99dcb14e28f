package gateway

import (
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestNewClientReachesEachKindOfServer(t *testing.T) {
	for name, start := range map[string]func(*testing.T) Redis{
		"single": func(t *testing.T) Redis { return Redis{URL: "redis://" + redistest.Mini(t).Addr()} },
		"sentinel": func(t *testing.T) Redis {
			return Redis{Sentinel: &Sentinel{Master: redistest.MasterName, Addrs: redistest.Sentinel(t).Addrs()}}
		},
		"cluster from one node": func(t *testing.T) Redis { return Redis{Cluster: redistest.Cluster(t).Addrs()[:1]} },
		"TLS and ACL": func(t *testing.T) Redis {
			s := redistest.Secure(t, "~* +@all")
			return Redis{
				URL: "redis://replaced:replaced@" + s.Addr(), Username: s.Username, Password: s.Password,
				TLS: &TLS{CAFile: s.CertFile, CertFile: s.CertFile, KeyFile: s.KeyFile},
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := start(t)
			config.Timeout = 2 * time.Second
			client, err := newRedisClient(&config)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = client.Close() }()
			for _, key := range []string{"a", "b", "c"} { // one on each shard
				if err := client.Set(t.Context(), key, 1, time.Minute).Err(); err != nil {
					t.Error(err)
				}
			}
		})
	}
}

func TestNewClientWithoutAServer(t *testing.T) {
	for _, config := range []*Redis{nil, {Prefix: "shop"}} {
		if client, err := newRedisClient(config); client != nil || err != nil {
			t.Errorf("%+v gave %v, %v", config, client, err)
		}
	}
}

func TestNewClientNamesAnUnreadableCertificate(t *testing.T) {
	_, err := newRedisClient(&Redis{URL: "redis://127.0.0.1:1", TLS: &TLS{CAFile: "config.go"}})
	if err == nil || !strings.Contains(err.Error(), "redis.tls.ca_file") {
		t.Errorf("got %v", err)
	}
}
