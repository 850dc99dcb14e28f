package limiter_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/snowshed/snowshed/limiter"
)

func Example() {
	limits, err := limiter.New(limiter.Config{}) // set Link to share the buckets through Redis
	if err != nil {
		log.Fatal(err)
	}
	logins, err := limits.Rule(limiter.Limit{Name: "logins", Rate: limiter.Rate{Count: 2, Per: time.Hour}})
	if err != nil {
		log.Fatal(err)
	}
	defer limits.Close()

	for range 3 {
		d := logins.Allow(context.Background(), "alice")
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 30m0s
}
