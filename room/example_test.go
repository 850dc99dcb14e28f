package room_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/snowshed/snowshed/room"
)

func Example() {
	sale, err := room.New(room.Config{ // set Link to share the line through Redis
		Rate:    1.0 / 60, // one new visitor a minute
		Burst:   2,
		Secrets: []string{"read 32 random bytes or more from the environment"},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer sale.Close()
	shop := sale.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "skis") }))

	for range 3 {
		w := httptest.NewRecorder()
		shop.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, "with", sale.Status().Waiting, "waiting")
	}
	// Output:
	// 200 with 0 waiting
	// 200 with 0 waiting
	// 503 with 1 waiting
}
