package store

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/internal/pgtest"
)

// transcript runs every statement, and returns what each gave.
func transcript(t *testing.T, postgresURL string) (lines []string) {
	ctx := t.Context()
	s, err := Open(ctx, postgresURL, 30)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	note := func(value any, err error) {
		text, _ := json.Marshal(value)
		lines = append(lines, fmt.Sprint(string(text), " ", err))
	}
	note(s.Account(ctx, Digest("demo-staff")))
	note(s.Account(ctx, "demo-staff"))
	note(s.Create(ctx, Product{Name: "100% wax", Cents: 5, Stock: 1}))
	for _, id := range []int{0, 3, 31, 31, 32} {
		note(s.Sell(ctx, id))
		note(s.Update(ctx, Product{ID: id, Name: "50% Off", Cents: 7}))
		note(s.Product(ctx, id))
		note(nil, s.AddReview(ctx, fmt.Sprint(id), id, Review{Author: "ann", Text: "Good"}))
		note(nil, s.AddReview(ctx, fmt.Sprint(id), id, Review{Author: "bob", Text: "Good"}))
		note(s.Reviews(ctx, id))
		note(nil, s.AddViews(ctx, fmt.Sprint(id), Views{id: 2, 1: 1}))
	}
	for page := range 3 {
		note(s.Page(ctx, page+1))
	}
	for _, text := range []string{"% oFF", "_", "s"} {
		note(s.Search(ctx, text))
	}
	for id, err := range s.IDs(ctx) {
		note(id, err)
	}
	note(s.Export(ctx, 25))
	note(s.Report(ctx))
	note(s.Popular(ctx))
	note(s.ReviewTexts(ctx))
	return lines
}

func TestMemoryAnswersAsPostgresDoes(t *testing.T) {
	want := transcript(t, pgtest.Start(t))
	if got := transcript(t, ""); strings.Join(got, "\n") != strings.Join(want, "\n") {
		t.Errorf("memory gave\n%s\nPostgreSQL gave\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
