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
