package redisio

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redisinfo"
)

const (
	infoLasts = time.Second
	// A replica that has gone still counts for this long. If it left to become
	// the master, that is time for the clients to follow it.
	replicaCountsFor = 10 * time.Second
	// replicatedFor is Redis's own default, which a restart of the master would cut short.
	replicatedFor = time.Hour
)

// inspector keeps a server's latest INFO.
type inspector struct {
	latest atomic.Pointer[ServerInfo]

	mu        sync.Mutex // held by the one caller that asks the server
	replicaAt time.Time  // when a replica was last seen
	peakAt    time.Time  // when there were last RecentReplicas of them
}

// ServerInfo is what a server has said of its memory, its disk and its replicas.
type ServerInfo struct {
	redisinfo.Info
	// RecentReplicas is the most Replicas that this server has had in the last ten seconds.
	RecentReplicas int
	// At is when it answered, or refused to. It is zero if it has not been reached.
	At time.Time
}

// LastServerInfo is ServerInfo that never calls Redis.
func (l *Link) LastServerInfo(key string) ServerInfo {
	if s := l.servers.forKey(key); s != nil {
		return s.inspector.last()
	}
	return ServerInfo{}
}

// ServerInfo describes the server that holds key. Once a second, one caller
// waits for a call to it; the others get the answer before, as all do while it is down.
func (l *Link) ServerInfo(key string) ServerInfo {
	s := l.servers.forKey(key)
	if s == nil {
		return ServerInfo{}
	}
	in := &s.inspector
	switch last := in.last(); {
	case time.Since(last.At) < infoLasts || !s.answers():
		return last
	case last.At.IsZero():
		in.mu.Lock()
	case !in.mu.TryLock():
		return last
	}
	defer in.mu.Unlock()
	if time.Since(in.last().At) >= infoLasts && s.answers() {
		if c := s.call(Command{Args: []any{"info"}, purpose: inspection}); c.answered.Load() {
			in.record(c.cmd.Text())
		}
	}
	return in.last()
}

func (in *inspector) last() ServerInfo {
	if info := in.latest.Load(); info != nil {
		return *info
	}
	return ServerInfo{}
}

func (in *inspector) record(text string, err error) {
	fields := redisinfo.Fields(text)
	if classify(err, nil) == outage || fields["loading"] == "1" { // while it loads its append-only file, it says that it has none
		return
	}
	before, now := in.last(), time.Now()
	info := ServerInfo{Info: redisinfo.Parse(fields), At: now}
	if info.Replicas > 0 {
		in.replicaAt = now
	}
	info.Replicated = info.Replicated || now.Sub(in.replicaAt) < replicatedFor
	if info.Replicas < before.RecentReplicas && info.RunID == before.RunID && now.Sub(in.peakAt) < replicaCountsFor {
		info.RecentReplicas = before.RecentReplicas
	} else {
		info.RecentReplicas, in.peakAt = info.Replicas, now
	}
	in.latest.Store(&info)
}
