package bloom

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestEverySpellingFindsItsID(t *testing.T) {
	const uuid = "0f8fad5b-d9cb-469f-a165-70867728950e"
	for id, spellings := range map[string][]string{
		"42": {"042", "+42", " 42\t", "42.0", "42.", "4.2e1", "420e-1", "41.9", "0x2A", "052", "0o52", "0b101010", "4_2",
			"42abc", "42-blue-widget", "42.json", "42;v=1", "42/", "%342", "４２", "٤٢", "𝟜𝟚", "00000000000000000042"},
		"0":                {"00", "-0", "0.0"},
		"-7":               {"-07", "-7.0"},
		"000042":           {"42"},
		"1.50":             {"1.5", "01.500"},
		"1000":             {"1,000", "1e3"},
		uuid:               {strings.ToUpper(uuid), "{" + uuid + "}", "URN:UUID:" + uuid, strings.ReplaceAll(uuid, "-", ""), uuid + ".json"},
		"{0F8FAD5B-D9CB}":  {"0f8fad5bd9cb"},
		"Blue-Widget":      {"blue-widget", "BLUE_WIDGET", "blue widget ", "blue+widget", "blue%20widget", "blue-widget.html"},
		"café":             {"cafe", "CAFÉ", "cafe\u0301"},
		"Straße":           {"STRASSE"},
		"Łódź":             {"lodz"},
		"οδός":             {"ΟΔΟΣ"},
		"ann@example.test": {"Ann@Example.Test", "ann%40example.test"},
	} {
		for _, spelling := range append(spellings, id) {
			if keys := Keys(spelling); !slices.Contains(keys, Key(id)) {
				t.Errorf("%q is looked up as %q, and %q is held as %q", spelling, keys, id, Key(id))
			}
		}
	}
}

func TestAnyTextFindsItselfInAFewLookups(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := strings.Fields("0 1 7 9 . ; e x - + _ % %2 %30 A é ٤ \xff \x00 inf urn:uuid:")
	for range 4000 {
		var id string
		for range random.IntN(7) {
			id += pieces[random.IntN(len(pieces))]
		}
		if keys := Keys(id); keys[0] != Key(id) || len(keys) > 6 {
			t.Fatalf("%q is looked up as %q", id, keys)
		}
	}
}

func TestAFloodOfMissingIDsIsTurnedAwayInEveryFormat(t *testing.T) {
	const ids = 5000
	random := rand.New(rand.NewPCG(3, 4))
	for name, format := range map[string]func(int) string{
		"number": func(n int) string { return fmt.Sprint(n) },
		"padded": func(n int) string { return fmt.Sprintf("%08d", 8*ids+10*n+9) },
		"slug":   func(n int) string { return fmt.Sprint("Blue-Widget-", n) },
		"ULID":   func(int) string { return fmt.Sprintf("01H%016X", random.Uint64()) },
		"UUID":   func(n int) string { return fmt.Sprintf("%08X-0000-4000-8000-%012X", random.Uint32(), n) },
	} {
		synctest.Test(t, func(t *testing.T) {
			f := open(t, Config{Name: name, Capacity: ids, IDs: func(context.Context) iter.Seq2[string, error] {
				return func(yield func(string, error) bool) {
					for n := 0; n < ids && yield(format(n), nil); n++ {
					}
				}
			}})
			synctest.Wait()
			passed := 0
			for n := range ids {
				if !f.Absent(t.Context(), format(ids+n)) {
					passed++
				}
			}
			if passed > ids*5/100 { // 3% is configured, and the margin is seven standard deviations
				t.Errorf("%s: %d of %d missing ids passed", name, passed, ids)
			}
		})
	}
}

func TestAGenerationInAnotherFormatIsReplaced(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		db := newTable(10)
		first := instance(t, server.Addr(), db.config())
		awaitRefusals(t, first)
		redistest.Client(t, server.Addr()).HSet(t.Context(), stateKey, "current", "v1-abc-1-64-5")
		id := create(first, db) // which cannot be added to that generation
		mustPassUntilComplete(t, first, id)
	})
}
