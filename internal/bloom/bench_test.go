package bloom

import (
	"context"
	"iter"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func BenchmarkMillion(b *testing.B)        { benchmarkFlood(b, 1_000_000) }
func BenchmarkHundredMillion(b *testing.B) { benchmarkFlood(b, 100_000_000) }

// benchmarkFlood fills a filter to its capacity on redis-server, with the
// default timeout, and then asks it about ever-new ids from 32 goroutines a core.
func benchmarkFlood(b *testing.B, count int) {
	client := redistest.Client(b, redistest.Real(b).Addr())
	ids := func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for i := 0; i < count && yield(strconv.Itoa(i), nil); i++ {
			}
		}
	}
	link, started := connect(b, client, 0), time.Now()
	f := open(b, Config{Link: link, Name: "products", Capacity: count, IDs: ids})
	for !f.Status().Complete {
		if time.Since(started) > 5*time.Minute {
			b.Fatalf("not built: %+v", f.Status())
		}
		time.Sleep(time.Millisecond)
	}
	built := time.Since(started)

	b.Run("flood", func(b *testing.B) {
		var asked, passed atomic.Int64
		failures := link.Status().Failures
		b.SetParallelism(32)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if !f.Absent(b.Context(), strconv.Itoa(count+int(asked.Add(1)))) {
					passed.Add(1)
				}
			}
		})
		b.ReportMetric(100*float64(passed.Load())/float64(b.N), "%-let-through")
		b.ReportMetric(float64(link.Status().Failures-failures), "failed-calls")
		b.ReportMetric(built.Seconds(), "s-to-build")
		b.ReportMetric(float64(f.Status().Bytes)/1e6, "MB")
	})
	b.Run("existing", func(b *testing.B) {
		var asked atomic.Int64
		b.SetParallelism(32)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if id := strconv.FormatInt(asked.Add(1)*7919%int64(count), 10); f.Absent(b.Context(), id) {
					b.Errorf("id %s exists and is called absent", id)
				}
			}
		})
	})
}
