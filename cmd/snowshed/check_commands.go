package main

import (
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway"
)

// A commandSet is the commands that one feature needs. Each is written so that it
// can be tried, in order, on a key of the check's own, for which KEY stands.
type commandSet struct {
	feature  string
	neededBy func(gateway.Config) bool // nil if every config needs it
	tries    []string
}

var commandSets = []commandSet{
	{feature: "keys and strings", tries: []string{
		"TIME", "SET KEY 1 PX 10000", "GET KEY", "GETRANGE KEY 0 1", "INCRBY KEY 1", "EXISTS KEY", "PERSIST KEY",
		"PEXPIRE KEY 10000", "EXPIRE KEY 10", "PTTL KEY", "TTL KEY", "UNLINK KEY", "DEL KEY",
	}},
	{feature: "sorted sets", tries: []string{
		"ZADD KEY 1 a", "ZCARD KEY", "ZSCORE KEY a", "ZCOUNT KEY 0 1", "ZRANGE KEY 0 -1", "ZRANGEBYSCORE KEY 0 1",
		"ZREVRANGEBYSCORE KEY 1 0", "ZREM KEY b", "ZREMRANGEBYRANK KEY 1 1", "ZREMRANGEBYSCORE KEY 0 1",
	}},
	{feature: "hashes", tries: []string{
		"HSET KEY a 1", "HSETNX KEY a 1", "HGET KEY a", "HMGET KEY a", "HGETALL KEY", "HEXISTS KEY a", "HLEN KEY", "HINCRBY KEY a 1", "HDEL KEY a",
	}},
	{feature: "SETBIT, for filters and write-behind", neededBy: func(c gateway.Config) bool { return hasFilters(c) || defers(c) }, tries: []string{"SETBIT KEY 0 1"}},
	{feature: "bitmaps, for filters", neededBy: hasFilters, tries: []string{"GETBIT KEY 0", "SETRANGE KEY 0 a", "BITOP OR KEY KEY"}},
	{feature: "streams, for changes and write-behind", neededBy: func(c gateway.Config) bool { return c.Changes != nil || defers(c) }, tries: []string{
		"XADD KEY 1-1 a 1", "XLEN KEY", "XRANGE KEY (0-1 +", "XREVRANGE KEY + -", "XGROUP CREATE KEY g 0 MKSTREAM",
		"XREADGROUP GROUP g c STREAMS KEY >", "XPENDING KEY g", "XAUTOCLAIM KEY g c 0 0-0", "XINFO GROUPS KEY",
		"XACK KEY g 1-1", "XDEL KEY 1-1", "XTRIM KEY MINID 2",
	}},
	{feature: "lists, for write-behind", neededBy: defers, tries: []string{
		"RPUSH KEY a b", "LLEN KEY", "LINDEX KEY 0", "LRANGE KEY 0 -1", "LREM KEY 1 b", "LTRIM KEY 0 0", "LPOP KEY",
	}},
}

func hasFilters(c gateway.Config) bool { return len(c.Filters) > 0 }

func defers(c gateway.Config) bool {
	return slices.ContainsFunc(c.Routes, func(route gateway.Route) bool { return route.Defer != nil })
}

// tryInScript runs a command as the gateway does, inside a script, and leaves no lasting key.
const tryInScript = `
local reply = redis.pcall(unpack(ARGV))
redis.pcall('PEXPIRE', KEYS[1], 10000)
return type(reply) == 'table' and reply.err or ''`

func argsOf(try, key string) (name string, args []any) {
	words := strings.Fields(try)
	for _, word := range words {
		if word == "KEY" {
			word = key
		}
		args = append(args, word)
	}
	return words[0], args
}
