package health

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// backend has a path that answers with status after delay.
type backend struct {
	succeeded, failed uint64
	lastFailure       time.Time
	delay             time.Duration
	onTrial           atomic.Bool
	status, asked     atomic.Int64
}

func (b *backend) Calls() (_, _ uint64, _ time.Time) { return b.succeeded, b.failed, b.lastFailure }
func (b *backend) OnTrial() bool                     { return b.onTrial.Load() }

func (b *backend) ask(context.Context, bool) int {
	b.asked.Add(1)
	time.Sleep(b.delay)
	return int(b.status.Load())
}

func (b *backend) monitor(hasPath bool) *Monitor {
	start := func(work func(context.Context)) bool {
		go work(context.Background())
		return true
	}
	return &Monitor{Backend: b, HasPath: hasPath, Background: start, OnWrongPath: func(int) {}}
}

func TestWritesWaitUntilMostCallsSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &backend{}
		m := b.monitor(false)
		for _, step := range []struct {
			succeeded, failed uint64
			ready             bool
		}{{0, 5, false}, {1, 5, false}, {5, 5, true}, {0, 1, false}} {
			b.succeeded, b.failed, b.lastFailure = b.succeeded+step.succeeded, b.failed+step.failed, time.Now()
			if m.Ready() != step.ready {
				t.Errorf("%+v: it says otherwise", step)
			}
		}
		time.Sleep(quietFor)
		if !m.Ready() {
			t.Error("a backend with no calls to go by holds the writes back")
		}
	})
}

func TestThePathIsAskedOnlyWhenItsAnswerIsNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &backend{}
		b.status.Store(http.StatusOK)
		m := b.monitor(true)
		go m.Watch(t.Context(), b.ask)
		time.Sleep(time.Minute)
		if b.asked.Load() != 0 || m.Ready() {
			t.Fatal("it was asked, or is trusted without that")
		}
		for _, step := range []struct {
			status             int64
			onTrial            bool
			ready, awaitsProbe bool
		}{{200, false, true, false}, {503, false, false, false}, {200, true, false, true}, {404, true, true, false}} {
			b.status.Store(step.status)
			b.onTrial.Store(step.onTrial)
			time.Sleep(2 * askEvery)
			if m.Ready() != step.ready || m.AwaitsProbe() != step.awaitsProbe {
				t.Errorf("%+v: it says otherwise", step)
			}
		}
	})
}

func TestThoseWhoDoubtShareOneCheckup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for delay, down := range map[time.Duration]bool{checkupWait / 2: false, 2 * checkupWait: true} {
			b := &backend{delay: delay}
			b.status.Store(http.StatusOK)
			m := b.monitor(true)
			first, second := m.Check(b.ask), m.Check(b.ask)
			if first.IsDown() != down || !second.HasEnded() || b.asked.Load() != 1 {
				t.Errorf("a path that takes %v was asked %d times, and down is not %t", delay, b.asked.Load(), down)
			}
			time.Sleep(delay)
		}
	})
}
