package redisinfo

import (
	"strings"
	"testing"
)

func TestWhichServersKeepAWrite(t *testing.T) {
	const (
		plain   = "maxmemory_policy:noeviction\r\n"
		onDisk  = plain + "aof_enabled:1\r\n"
		evicts  = "maxmemory_policy:allkeys-lru\r\naof_enabled:1\r\n"
		online  = "state=online,offset=1,lag=0\r\n"
		oneGone = "repl_backlog_active:1\r\n"
	)
	for name, c := range map[string]struct {
		info          string
		asked         Durability
		confirmations int
		refusal       string
	}{
		"as it comes":              {info: plain, refusal: "appendonly yes"},
		"as it comes, accepted":    {info: plain, asked: Durability{Volatile: true}},
		"silent":                   {refusal: "allow INFO"},
		"an append-only file":      {info: onDisk},
		"it evicts":                {info: evicts, refusal: "allkeys-lru"},
		"no file to wait for":      {info: plain, asked: Durability{AOF: true, Volatile: true}, refusal: "wait_aof"},
		"two replicas":             {info: plain + "connected_slaves:2\r\nslave0:" + online + "slave1:" + online, confirmations: 2},
		"one of two is asked for":  {info: plain + "connected_slaves:2\r\nslave0:" + online + "slave1:" + online, asked: Durability{Replicas: 1}, confirmations: 1},
		"a replica that hangs":     {info: onDisk + "connected_slaves:1\r\nslave0:state=online,offset=1,lag=9\r\n", confirmations: 1, refusal: "0 of the 1"},
		"a replica that has gone":  {info: onDisk + oneGone, confirmations: 1, refusal: "0 of the 1"},
		"it has gone, accepted":    {info: onDisk + oneGone, asked: Durability{Volatile: true}},
		"volatile, but asking one": {info: plain, asked: Durability{Replicas: 1, Volatile: true}, confirmations: 1, refusal: "0 of the 1"},
	} {
		info := Parse(Fields(c.info))
		refusal := info.Refusal(c.asked)
		if got := info.Confirmations(c.asked); got != c.confirmations || !strings.Contains(refusal, c.refusal) || c.refusal == "" && refusal != "" {
			t.Errorf("%s: %d confirmations, refusal %q", name, got, refusal)
		}
	}
}
