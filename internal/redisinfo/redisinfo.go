// Package redisinfo reads what a Redis server says of itself in INFO, and
// judges from that whether it will keep what it is given.
package redisinfo

import (
	"strconv"
	"strings"
	"time"
)

// maxLag is how many seconds a replica may be silent and still count. A healthy one reports each second.
const maxLag = 3

// Info is a server's settings and state. The zero value is a server that has not told them.
type Info struct {
	// Known is false if INFO is forbidden, or lacks the fields below, as on miniredis.
	Known bool
	// MaxMemory is 0 if the server has no bound.
	MaxMemory, UsedMemory int64
	// Evicted says that it has evicted a key since it started.
	Evicted bool
	// Policy is its maxmemory-policy.
	Policy string
	// AppendOnly says that it has an append-only file.
	AppendOnly bool
	// Replicas counts those that follow it.
	Replicas int
	// Replicated says that it has a replica or has had one, so that another server
	// may take its place. Redis forgets that after repl-backlog-ttl, an hour by default.
	Replicated bool
	// RunID differs for each server, and after each restart.
	RunID string
	// Started is by the server's clock, and up to a second early.
	Started time.Time
}

// Fields splits the text of INFO into its names and values.
func Fields(text string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

// Parse reads the Fields of INFO.
func Parse(fields map[string]string) Info {
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(fields[name], 10, 64)
		return n
	}
	info := Info{
		Known:      fields["maxmemory_policy"] != "",
		MaxMemory:  number("maxmemory"),
		UsedMemory: number("used_memory"),
		Evicted:    number("evicted_keys") > 0,
		Policy:     fields["maxmemory_policy"],
		AppendOnly: fields["aof_enabled"] == "1",
		RunID:      fields["run_id"],
	}
	connected := int(number("connected_slaves"))
	for i := range connected {
		if follows(fields["slave"+strconv.Itoa(i)]) {
			info.Replicas++
		}
	}
	info.Replicated = connected > 0 || fields["repl_backlog_active"] == "1"
	if now := number("server_time_usec"); now > 0 {
		info.Started = time.Unix(now/1e6-number("uptime_in_seconds"), 0)
	}
	return info
}

// follows reads a line such as "ip=10.0.0.2,port=6379,state=online,offset=42,lag=0".
func follows(replica string) bool {
	_, rest, _ := strings.Cut(replica, "lag=")
	text, _, _ := strings.Cut(rest, ",")
	lag, _ := strconv.Atoi(text)
	return strings.Contains(replica, "state=online") && lag <= maxLag
}

// Durability is how far a write must have got before it counts as stored.
type Durability struct {
	// Replicas is how many replicas must have it. With 0, the server's own state decides.
	Replicas int
	// AOF says that it must be on disk, at the master and at those replicas.
	AOF bool
	// Volatile accepts that the server may lose it.
	Volatile bool
}

// Confirmations is how many replicas must have a write.
//
// By default that is all that follow the server, since a planned failover may
// promote any of them while the old master goes on taking writes. It is at
// least one after the last has gone, since that one may be the master by now.
func (i Info) Confirmations(d Durability) int {
	if d.Replicas > 0 || d.Volatile || !i.Replicated {
		return d.Replicas
	}
	return max(i.Replicas, 1)
}

// Refusal says why the server cannot give a write the durability d, and what to set. It is empty if it can.
func (i Info) Refusal(d Durability) string {
	switch needed := i.Confirmations(d); {
	case i.Known && i.Replicas < needed:
		return "Redis has " + strconv.Itoa(i.Replicas) + " of the " + strconv.Itoa(needed) + " replicas that must confirm a write, so a failover could lose it; bring a replica back"
	case i.Known && d.AOF && !i.AppendOnly:
		return "wait_aof is set, and Redis has no append-only file; set appendonly yes"
	case d.Volatile:
		return ""
	case !i.Known:
		return "Redis does not say whether it keeps its data; allow INFO, or accept the risk with volatile: true"
	case strings.HasPrefix(i.Policy, "allkeys-"):
		return "Redis may evict writes under " + i.Policy + "; set maxmemory-policy volatile-lru, or accept the risk with volatile: true"
	case !i.AppendOnly && needed == 0:
		return "Redis has no append-only file and no replica, so a restart would lose writes; set appendonly yes, or accept the risk with volatile: true"
	}
	return ""
}
