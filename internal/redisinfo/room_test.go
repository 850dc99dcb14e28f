package redisinfo

import "testing"

func TestRoomIsSavedUnlessRedisEvictsAnyway(t *testing.T) {
	for _, c := range []struct {
		info            Info
		short, evicting bool
	}{
		{Info{UsedMemory: 1000, Policy: "allkeys-lru"}, false, false},
		{Info{MaxMemory: 1000, UsedMemory: 800, Policy: "noeviction"}, false, false},
		{Info{MaxMemory: 1000, UsedMemory: 1001, Policy: "noeviction", Evicted: true}, true, false},
		{Info{MaxMemory: 1000, UsedMemory: 999, Policy: "volatile-lru"}, true, false},
		{Info{MaxMemory: 1000, UsedMemory: 900, Policy: "volatile-lru", Evicted: true}, true, false},
		{Info{MaxMemory: 1000, UsedMemory: 999, Policy: "volatile-lru", Evicted: true}, false, true},
		{Info{MaxMemory: 1000, UsedMemory: 900, Policy: "allkeys-lfu"}, false, true},
	} {
		if short, evicting := c.info.Short(8), c.info.Evicting(); short != c.short || evicting != c.evicting {
			t.Errorf("%+v is short: %t, evicting: %t", c.info, short, evicting)
		}
	}
}
