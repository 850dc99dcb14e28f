package redislink

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// verdict is what a command's error says of Redis.
type verdict int

const (
	answer      verdict = iota // no error, or one such as nil or WRONGTYPE
	outage                     // the server cannot work
	forbidden                  // the server will not run this command
	scriptError                // a script broke off
)

// Redis 6 wraps the errors of scripts in text of its own, so these may stand anywhere.
var (
	outageReplies = []string{
		"OOM ", "READONLY ", "LOADING ", "MASTERDOWN ", "CLUSTERDOWN ", "TRYAGAIN ", "BUSY ", "MISCONF ",
		"NOREPLICAS ", "NOAUTH ", "WRONGPASS ", "MOVED ", "max number of clients",
	}
	forbiddenReplies = []string{
		"NOPERM ", "ACL failure", "user executing the script", "unknown command", "command called from",
		"not allowed from script",
	}
)

func isReply(err error) bool {
	_, is := errors.AsType[redis.Error](err)
	return is
}

func classify(err error, script *Script) verdict {
	if err == nil || errors.Is(err, redis.Nil) {
		return answer
	}
	if !isReply(err) {
		return outage
	}
	words := wordsOf(err)
	says := func(part string) bool { return strings.Contains(words, part) }
	switch {
	case slices.ContainsFunc(outageReplies, says):
		return outage
	case slices.ContainsFunc(forbiddenReplies, says):
		return forbidden
	case script != nil && says("script"): // which an error that the script returns itself does not
		return scriptError
	}
	return answer
}

// wordsOf is an error's text, cut short, and without the arguments that Redis quotes.
func wordsOf(err error) string {
	words, _, _ := strings.Cut(err.Error(), ", with args beginning")
	return strings.ToValidUTF8(words[:min(len(words), 400)], "")
}

const (
	// A script's error lasts once it has come this often in a row, over this long.
	lastingCount = 3
	lastingAfter = time.Second
	// A refusal is forgotten if its command has not been tried for this long.
	refusalLife = time.Minute
	maxRefusals = 64
)

// refusals are the commands that a working server keeps refusing. Each fails
// alone: an ACL without streams must not stop the rate limits.
type refusals struct {
	log   *slog.Logger
	count atomic.Int32 // len(all), which spares successes the lock

	mu  sync.Mutex
	all []*refusal
}

type refusal struct {
	server       *server
	command      string
	words        string
	times        int
	first, last  time.Time
	knownLasting bool
}

func (rs *refusals) find(c *call) int {
	name := c.command.name()
	return slices.IndexFunc(rs.all, func(r *refusal) bool { return r.server == c.lane.server && r.command == name })
}

func (rs *refusals) refused(c *call, err error, v verdict) {
	if rs.note(c, wordsOf(err), v) {
		rs.log.Warn("redis refuses a command; carrying on without it", "server", c.lane.server.addr(), "cause", wordsOf(err))
	}
}

// note reports whether the refusal has just proved to last.
func (rs *refusals) note(c *call, words string, v verdict) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	now := time.Now()
	rs.expire(now)
	i := rs.find(c)
	if i < 0 {
		if i = len(rs.all); i == maxRefusals {
			return false
		}
		rs.all = append(rs.all, &refusal{server: c.lane.server, command: c.command.name(), first: now})
		rs.count.Add(1)
	}
	r := rs.all[i]
	r.words, r.last = words, now
	r.times++
	if r.knownLasting || v != forbidden && (r.times < lastingCount || now.Sub(r.first) < lastingAfter) {
		return false
	}
	r.knownLasting = true
	return true
}

// accepted ends c's refusal. A script that is refused on some of its paths
// only would come and go with every call, so a recent refusal stays.
func (rs *refusals) accepted(c *call) {
	if rs.count.Load() == 0 {
		return
	}
	rs.mu.Lock()
	now, ended := time.Now(), ""
	if i := rs.find(c); i >= 0 && (!rs.all[i].knownLasting || now.Sub(rs.all[i].last) >= lastingAfter) {
		if rs.all[i].knownLasting {
			ended = rs.all[i].words
		}
		rs.all = slices.Delete(rs.all, i, i+1)
	}
	rs.expire(now)
	rs.mu.Unlock()
	if ended != "" {
		rs.log.Info("redis accepts a command again", "server", c.lane.server.addr(), "was", ended)
	}
}

// lasting returns Redis's words for the oldest refusal that lasts, if there is one.
func (rs *refusals) lasting() string {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.expire(time.Now())
	for _, r := range rs.all {
		if r.knownLasting {
			return r.words
		}
	}
	return ""
}

func (rs *refusals) expire(now time.Time) {
	rs.all = slices.DeleteFunc(rs.all, func(r *refusal) bool { return now.Sub(r.last) > refusalLife })
	rs.count.Store(int32(len(rs.all)))
}
