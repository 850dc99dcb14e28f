package responsecache_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/snowshed/snowshed/responsecache"
)

func ExampleRoute_Middleware() {
	ctx := context.Background()
	cache, err := responsecache.New(responsecache.Config{}) // add a Link to share it through Redis
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = cache.Shutdown(ctx) }()

	route, err := cache.Route("product", responsecache.Policy{Lifetime: responsecache.Lifetime{TTL: time.Minute}})
	if err != nil {
		log.Fatal(err)
	}
	price := 10
	handler := route.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("reading the database")
		responsecache.AddTags(r.Context(), "product:42")
		fmt.Fprint(w, "price ", price)
	}))
	get := func() {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/42", nil))
		fmt.Println(w.Body)
	}

	get()
	get()
	price = 12
	cache.Invalidate(ctx, responsecache.Change{Tags: []string{"product:42"}})
	get()
	// Output:
	// reading the database
	// price 10
	// price 10
	// reading the database
	// price 12
}

func ExampleReadThrough() {
	ctx := context.Background()
	cache, err := responsecache.New(responsecache.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = cache.Shutdown(ctx) }()

	names := map[int]string{42: "Snow shovel"}
	for _, id := range []int{42, 42, 7, 7} {
		item := responsecache.Item{
			Key:      fmt.Sprint("name:", id),
			Lifetime: responsecache.Lifetime{TTL: time.Hour, NegativeTTL: time.Minute},
		}
		name, err := responsecache.ReadThrough(ctx, cache, item, func(context.Context) (string, error) {
			fmt.Println("loading", id)
			if name, ok := names[id]; ok {
				return name, nil
			}
			return "", responsecache.ErrNotFound
		})
		fmt.Printf("%q %v\n", name, err)
	}
	// Output:
	// loading 42
	// "Snow shovel" <nil>
	// "Snow shovel" <nil>
	// loading 7
	// "" not found
	// "" not found
}

func ExampleWriteThrough() {
	ctx := context.Background()
	cache, err := responsecache.New(responsecache.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = cache.Shutdown(ctx) }()

	stock := 5
	item := responsecache.Item{Key: "stock:42", Lifetime: responsecache.Lifetime{TTL: time.Minute}}
	fmt.Println(responsecache.WriteThrough(ctx, cache, item, func(context.Context) (int, error) {
		stock--
		return stock, nil
	}))
	fmt.Println(responsecache.ReadThrough(ctx, cache, item, func(context.Context) (int, error) {
		fmt.Println("loading")
		return stock, nil
	}))
	// Output:
	// 4 <nil>
	// 4 <nil>
}
