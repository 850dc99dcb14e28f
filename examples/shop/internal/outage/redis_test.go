package outage

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redistest"
)

func open(t *testing.T, url string) *Redis {
	t.Helper()
	r, err := Open(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

func TestEmbeddedKeysExpire(t *testing.T) {
	r := open(t, "")
	if err := r.Client.Set(t.Context(), "key", "value", 100*time.Millisecond).Err(); err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "the key expires", func() bool { return errors.Is(r.Client.Get(t.Context(), "key").Err(), redis.Nil) })
}

func TestFaultsSpareTheUsersServer(t *testing.T) {
	server := redistest.Mini(t)
	direct, r := redistest.Client(t, server.Addr()), open(t, "redis://"+server.Addr())
	direct.Set(t.Context(), "key", "value", time.Hour)
	for name, fault := range map[string]func(){"Kill": r.Kill, "Freeze": r.Freeze} {
		fault()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		if r.Client.Del(ctx, "key").Err() == nil {
			t.Errorf("a command got through after %s", name)
		}
		cancel()
		if got := direct.Get(t.Context(), "key").Val(); got != "value" {
			t.Errorf("after %s the server holds %q", name, got)
		}
		r.Restore()
		redistest.Eventually(t, "the client is back", func() bool { return r.Client.Get(t.Context(), "key").Val() == "value" })
	}
}
