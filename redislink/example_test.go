package redislink_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/redislink"
)

func Example() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{Addr: server.Addr(), DialerRetries: 1})
	defer client.Close()

	link, err := redislink.New(client, redislink.Config{Prefix: "shop", Timeout: time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer link.Close()

	ctx, key := context.Background(), link.Key("greeting")
	set := redislink.Command{Key: key, Args: []any{"set", key, "hello", "ex", 60}}
	fmt.Println(link.Do(ctx, set).Text())

	server.Close()
	fmt.Println(errors.Is(link.Do(ctx, set).Err(), redislink.ErrUnavailable))
	// Output:
	// OK <nil>
	// true
}
