package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/writebehind"
)

func TestRetryingAndDroppingWhatWasSetAside(t *testing.T) {
	server := redistest.Mini(t)
	r := newRig(t, redistest.Client(t, server.Addr()), parse(t, "redis: {timeout: 2s}"), Config{Token: testToken})
	var mended atomic.Bool
	views, err := writebehind.New(writebehind.Config[int]{Link: r.gw.Link(), Name: "views", Volatile: true, Every: time.Millisecond, Apply: func(context.Context, []writebehind.Write[int]) error {
		if !mended.Load() {
			return writebehind.ErrRejected
		}
		return nil
	}})
	if err != nil || r.gw.AddJournal(views) != nil || r.gw.AddJournal(views) == nil {
		t.Fatalf("the journal could not be added exactly once: %v", err)
	}
	defer func() { _ = views.Shutdown(context.Background()) }()
	for _, key := range []string{"a", "b", "c"} {
		if _, err := views.Submit(t.Context(), key, 1); err != nil {
			t.Fatal(err)
		}
	}
	awaitMetric := func(line string) {
		redistest.Eventually(t, line, func() bool { return strings.Contains(r.ask("GET /metrics", "").Body.String(), line) })
	}
	awaitMetric(`snowshed_journal_set_aside{journal="views"} 3`)
	r.expect(r.ask("GET /api/journals", ""), http.StatusOK, `"set_aside":3`)

	var first, rest []writebehind.SetAside
	_ = json.Unmarshal(r.ask("GET /api/journals/set-aside?journal=views&limit=1", "").Body.Bytes(), &first)
	if len(first) != 1 || first[0].Reason != "refused" {
		t.Fatalf("the first page is %+v", first)
	}
	if _ = json.Unmarshal(r.ask("GET /api/journals/set-aside?journal=views&after="+first[0].ID, "").Body.Bytes(), &rest); len(rest) != 2 {
		t.Errorf("the second page is %+v", rest)
	}

	one := `{"journal": "views", "ids": ["` + first[0].ID + `"]}`
	r.expect(r.ask("POST /api/journals/drop", one, header("Authorization", "")), http.StatusUnauthorized)
	r.expect(r.ask("POST /api/journals/drop", `{"journal": "views"}`), http.StatusBadRequest, "all")
	r.expect(r.ask("POST /api/journals/drop", `{"journal": "other", "all": true}`), http.StatusNotFound)
	r.expect(r.ask("POST /api/journals/drop", one), http.StatusOK, `"writes":1`)
	r.expect(r.ask("POST /api/journals/drop", one), http.StatusNotFound)
	mended.Store(true)
	r.expect(r.ask("POST /api/journals/retry", `{"journal": "views", "all": true}`), http.StatusOK, `"writes":2`)
	awaitMetric(`snowshed_journal_writes_total{journal="views",result="applied"} 2`)

	server.Kill()
	r.expect(r.ask("GET /api/journals/set-aside?journal=views", ""), http.StatusServiceUnavailable)
}

func TestLostAndRefusedWritesAreNews(t *testing.T) {
	server := redistest.Mini(t)
	r := newRig(t, redistest.Client(t, server.Addr()), parse(t, "redis: {timeout: 2s}"), Config{Token: testToken})
	for name, volatile := range map[string]bool{"views": true, "orders": false} {
		w, err := writebehind.New(writebehind.Config[int]{Link: r.gw.Link(), Name: name, Volatile: volatile, Apply: func(context.Context, []writebehind.Write[int]) error {
			return context.DeadlineExceeded
		}})
		if err != nil || r.gw.AddJournal(w) != nil {
			t.Fatalf("the journal could not be added: %v", err)
		}
		defer func() { _ = w.Shutdown(context.Background()) }()
		for range 3 {
			if _, err := w.Submit(t.Context(), "k", 1); (err == nil) != volatile {
				t.Fatalf("%s: %v", name, err)
			}
		}
	}
	awaitMetric := func(line string) {
		redistest.Eventually(t, line, func() bool { return strings.Contains(r.ask("GET /metrics", "").Body.String(), line) })
	}
	awaitMetric(`snowshed_journal_waiting{journal="views"} 3`)
	server.Restart()
	awaitMetric(`snowshed_journal_lost_total{journal="views"} 3`)
	awaitMetric(`snowshed_journal_warnings{journal="orders"} 1`)
	shown := fmt.Sprint(sharedNews(r.gw.Status(), 0))
	if !strings.Contains(shown, "Redis has lost 3 accepted writes of views") || !strings.Contains(shown, "No write of orders") {
		t.Errorf("the news is %s", shown)
	}
}
