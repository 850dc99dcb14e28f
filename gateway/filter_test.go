package gateway_test

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

func TestFilterSpellings(t *testing.T) {
	const uuid = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	const config = `{filters: {ids: {capacity: 1000, false_positives: 0.000001}}, routes: [
		{match: "GET /p/:id", cache: {ttl: 1m, negative_ttl: 1m}, exists: {filter: ids, param: id}},
		{match: "PUT /new/:id", creates: {filter: ids, from: "param:id"}}]}`
	list := func(cfg *gateway.Config) {
		f := cfg.Filters["ids"]
		f.IDs = func(context.Context) iter.Seq2[string, error] {
			return maps.All(map[string]error{"42": nil, uuid: nil, "Blue-Widget": nil})
		}
		cfg.Filters["ids"] = f
	}
	runScenarios(t, []scenario{{
		name: "other spellings pass, and missing ids do not", config: config, adjust: list,
		run: func(s *site) {
			time.Sleep(time.Second)
			for n := range 20 {
				for _, format := range []string{"10%02d", "7C9E6679-7425-40DE-944B-%012d", "red-widget-%d"} {
					s.do("/p/" + fmt.Sprintf(format, n)).is(404)
				}
			}
			s.called(0)
			for _, id := range []string{
				"042", "+42", "42.0", "%2042%20", "0x2a", "42-blue-widget", "blue-widget", "BLUE_WIDGET",
				strings.ToUpper(uuid), strings.ReplaceAll(uuid, "-", ""), "%7B" + uuid + "%7D",
			} {
				s.do("/p/" + id).is(200)
			}
			s.do("PUT /new/007").is(200)
			s.do("/p/7").is(200)
		},
	}, {
		name: "a create removes the cached 404 of every spelling", config: config, adjust: list,
		run: func(s *site) {
			time.Sleep(time.Second)
			paths := []string{"/p/042", "/p/42.json", "/p/blue-widget"}
			for _, path := range paths {
				s.do(path, "Do: 404").is(404)
				s.do(path).is(404)
			}
			must(s.T, s.gw.AddIDs(s.Context(), "ids", "42", "Blue-Widget"))
			for _, path := range paths {
				s.do(path).is(200)
			}
		},
	}})
}
