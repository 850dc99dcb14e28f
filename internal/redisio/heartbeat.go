package redisio

import (
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

const (
	beatEvery = 200 * time.Millisecond
	// A Cluster's feeds need no echo. One is sent this often, to learn whether PUBLISH is allowed.
	clusterEchoEvery = time.Second
	// A server that holds this many keys of different slots is not one shard of several.
	clusterTestKeys = 16
)

// probeScript is the heartbeat of a Cluster's masters, but for the one that holds the fleet.
var probeScript = NewScript(`
redis.call('SET', KEYS[1], '', 'PX', ARGV[1])
return redis.call('GET', KEYS[1])`)

// heart writes to every server in use, five times a second.
type heart struct {
	*Link
	nextEcho  time.Duration
	inspected bool // a single server has been asked for keys of many slots
}

func (h *heart) run() {
	tick := time.NewTicker(beatEvery)
	defer tick.Stop()
	for {
		h.servers.refresh(h.life)
		h.bus.follow(h.servers.all())
		h.beat()
		select {
		case <-tick.C:
		case <-h.beatSoon:
		case <-h.life.Done():
			return
		}
	}
}

func (l *Link) beatNow() { wait.Wake(l.beatSoon) }

func (h *heart) beat() {
	channel := ""
	if now := h.now(); h.servers.single != nil || now >= h.nextEcho {
		channel, h.nextEcho = h.bus.echo, now+clusterEchoEvery
	}
	home, beats := h.servers.forKey(h.fleetKey()), []Command{h.join(channel)}
	for _, s := range h.servers.all() {
		if s != home {
			beats = append(beats, probeScript.Command([]string{s.probeKey}, memberFor.Milliseconds()))
		}
	}
	for i := range beats {
		beats[i].Exempt, beats[i].purpose = true, heartbeat
	}

	reply, err := h.DoAll(h.life, beats...)[0].Slice()
	if err == nil || isReply(err) {
		h.lookForCluster()
	}
	if len(reply) != 2 {
		h.fleet.smallerSince = time.Time{}
		return
	}
	if count, _ := reply[0].(int64); count > 0 && h.fleet.observe(count) {
		h.budget.divide(int(count))
		h.log.Info("fleet size changed", "instances", count)
	}
	if refusal, _ := reply[1].(string); channel != "" {
		h.bus.published(refusal)
	}
	if !h.bus.hearing() {
		h.bus.epoch.Add(1) // others can broadcast, and we would not know
	}
}

// lookForCluster finds out whether a single server is a shard of a Cluster, before
// requests do, and whether one that was found to be still is.
func (h *heart) lookForCluster() {
	s := h.servers.single
	if s == nil {
		return
	}
	serves := func(keys ...string) bool {
		var commands []Command
		for _, key := range keys {
			commands = append(commands, Command{Key: key, Args: []any{"pttl", key}, Exempt: true, purpose: inspection})
		}
		return h.DoAll(h.life, commands...)[0].Err() == nil
	}
	if moved := s.movedKey.Load(); moved != nil {
		if serves(*moved) {
			s.movedKey.Store(nil)
			h.inspected = false
		}
	} else if !h.inspected && !s.down.Load() {
		keys := make([]string, clusterTestKeys)
		for n := range keys {
			keys[n] = h.servers.probeKey(n)
		}
		serves(keys...) // a lane acts on MOVED
		h.inspected = true
	}
}
