package redislua

import (
	"slices"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestClockKeepsEveryDigit(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		before := client.Time(t.Context()).Val()
		got, err := client.Eval(t.Context(), Clock+`return {whole(micros()), whole(clock()), whole(1800000000123457)}`, nil).Int64Slice()
		after := client.Time(t.Context()).Val()
		if err != nil {
			t.Fatal(err)
		}
		if got[0] < before.UnixMicro() || got[0] > after.UnixMicro() || got[1] < before.UnixMilli() || got[1] > after.UnixMilli() || got[2] != 1800000000123457 {
			t.Errorf("got %v between %v and %v", got, before.UnixMicro(), after.UnixMicro())
		}
	})
}

func TestSilentMembersAreRemoved(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		const start, life = 1_800_000_000_000, 30_000
		renew := func(member string, at int64, wantGone ...string) {
			t.Helper()
			const script = Members + `return renewMember(KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3])`
			gone, err := client.Eval(t.Context(), script, []string{"list"}, member, start+at, life).StringSlice()
			if err != nil || !slices.Equal(gone, wantGone) {
				t.Fatalf("%s at %d ms removed %v, %v; want %v", member, at, gone, err, wantGone)
			}
		}
		renew("a", 0)
		renew("b", life-1)
		renew("c", life, "a")
		renew("b", 3*life, "c")
		if left := client.ZRange(t.Context(), "list", 0, -1).Val(); !slices.Equal(left, []string{"b"}) {
			t.Errorf("the list holds %v", left)
		}
		if ttl := client.PTTL(t.Context(), "list").Val(); ttl <= 0 || ttl > life*time.Millisecond {
			t.Errorf("the list expires in %v", ttl)
		}
	})
}
