package queue_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/snowshed/snowshed/queue"
)

func Example() {
	q, err := queue.New(queue.Config{Slots: 1, Size: 100, Wait: 10 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()

	checkout, err := q.Acquire(ctx, queue.Critical)
	fmt.Println("checkout:", err)

	_, err = q.Acquire(ctx, queue.Low)
	fmt.Println("search, while the slot is held:", err)

	checkout.Release()
	search, err := q.Acquire(ctx, queue.Low)
	defer search.Release()
	fmt.Println("search, afterwards:", err)
	// Output:
	// checkout: <nil>
	// search, while the slot is held: queue: shed while waiting
	// search, afterwards: <nil>
}

func ExampleQueue_Enter() {
	q, err := queue.New(queue.Config{Adaptive: true, Size: 100})
	if err != nil {
		log.Fatal(err)
	}

	slot, err := q.Enter(context.Background(), queue.Request{Caller: "tenant-7", Route: "search"})
	if err != nil {
		log.Fatal(err) // queue.ErrFull or queue.ErrShed: answer "busy"
	}
	defer slot.Release() // for an early return or a panic

	fmt.Println("running the query, with", q.Stats().Active, "slot held")
	slot.Finish(queue.Result{Outcome: queue.Completed})
	// Output: running the query, with 1 slot held
}
