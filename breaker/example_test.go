package breaker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/snowshed/snowshed/breaker"
)

func Example() {
	b, err := breaker.New(breaker.Config{MinRequests: 2, OpenFor: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	query := func(context.Context) error { return errors.New("connection refused") }

	for range 3 {
		fmt.Println(b.Do(context.Background(), query))
	}
	// Output:
	// connection refused
	// connection refused
	// breaker: open
}

func ExampleBreaker_Admit() {
	b, err := breaker.New(breaker.Config{MinRequests: 2})
	if err != nil {
		log.Fatal(err)
	}

	for _, status := range []int{404, 404, 500, 500} {
		call, err := b.Admit(breaker.Request{})
		if err != nil {
			break
		}
		if status >= 500 {
			call.Done(breaker.Failure)
		} else {
			call.Done(breaker.Success)
		}
		fmt.Println(status, b.State())
	}
	// Output:
	// 404 closed
	// 404 closed
	// 500 closed
	// 500 open
}
