package breaker_test

import (
	"testing"
	"time"

	"github.com/snowshed/snowshed/breaker"
)

func BenchmarkClosed(b *testing.B) {
	br := newBreaker(b, breaker.Config{})
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			call, _ := br.Admit(breaker.Request{})
			call.Done(breaker.Success)
		}
	})
}

func BenchmarkOpen(b *testing.B) {
	br := newBreaker(b, breaker.Config{MinRequests: 1, OpenFor: time.Hour})
	call, _ := br.Admit(breaker.Request{})
	call.Done(breaker.Failure)
	b.ReportAllocs()
	for b.Loop() {
		_, _ = br.Admit(breaker.Request{})
	}
}

func BenchmarkClosedWithBlame(b *testing.B) {
	br := newBreaker(b, breaker.Config{})
	b.ReportAllocs()
	for b.Loop() {
		call, _ := br.Admit(breaker.Request{Route: "GET /items/:id", Caller: "192.0.2.1"})
		call.Done(breaker.Success)
	}
}
