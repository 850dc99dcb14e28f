package writebehind_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/writebehind"
)

func Example() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()
	link, err := redislink.New(client, redislink.Config{Timeout: time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer link.Close()

	added := make(chan int, 3)
	views, err := writebehind.New(writebehind.Config[int]{
		Link:     link,
		Name:     "views",
		Volatile: true, // this Redis keeps nothing on disk
		Every:    100 * time.Millisecond,
		Merge:    func(a, b int) int { return a + b },
		Apply: func(_ context.Context, batch []writebehind.Write[int]) error {
			for _, w := range batch {
				added <- w.Value // in one transaction: store w.ID, and add w.Value to the row of w.Key
			}
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer views.Shutdown(context.Background()) //nolint:errcheck // it fails only when its context ends

	for range 3 {
		if _, err := views.Submit(context.Background(), "product:42", 1); err != nil {
			log.Fatal(err)
		}
	}
	total := 0
	for total < 3 {
		total += <-added
	}
	fmt.Println(total, "views")
	// Output: 3 views
}
