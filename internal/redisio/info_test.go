package redisio

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func linkTo(t *testing.T, server redistest.Server) *Link {
	t.Helper()
	l, err := New(redistest.Client(t, server.Addr()), Config{Timeout: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return l
}

func TestAFullServerStillTellsItsSettingsAndMakesRoom(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t, "--appendonly", "yes")
	l := linkTo(t, server)
	redistest.Client(t, server.Addr()).ConfigSet(t.Context(), "maxmemory", "1000")
	redistest.Eventually(t, "it counts as down", func() bool { return strings.Contains(l.Status().Refusal, "OOM") })

	if info := l.ServerInfo("k"); !info.Known || !info.AppendOnly || info.MaxMemory != 1000 || info.Replicated || time.Since(info.Started) > time.Minute {
		t.Errorf("it says %+v", info)
	}
	del := Command{Key: "k", Args: []any{"del", "k"}}
	if usual, full := l.Do(context.Background(), del).Err(), l.DoEvenIfFull(del).Err(); usual == nil || full != nil {
		t.Errorf("Do: %v; DoEvenIfFull: %v", usual, full)
	}
	if err := l.AwaitDurable("k", 0, false, time.Second); err != nil {
		t.Errorf("AwaitDurable: %v", err)
	}
}

func TestAForbiddenINFOLeavesTheLinkHealthy(t *testing.T) {
	t.Parallel()
	l := linkTo(t, redistest.Real(t, "--rename-command", "INFO", ""))
	if info := l.ServerInfo("k"); info.Known || info.At.IsZero() || !l.Status().Healthy {
		t.Errorf("it says %+v, and the status is %+v", info, l.Status())
	}
}
