package redisio

import (
	"cmp"
	"errors"
	"maps"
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
	count atomic.Int32 // len(all), which spares successes the lock

	mu  sync.Mutex
	all map[refused]*refusal
}

type refused struct {
	server  *server
	command string
}

type refusal struct {
	words       string
	times       int
	first, last time.Time
	lasting     bool
}

// note takes the answer to a call that the server did not refuse as a whole.
// It returns a refusal that has just proved to last, or that has just ended.
func (rs *refusals) note(c *call, err error, v verdict) (began, ended string) {
	if v == answer && rs.count.Load() == 0 {
		return "", ""
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	defer rs.expire()
	key, now := refused{c.lane.server, c.command.name()}, time.Now()
	r := cmp.Or(rs.all[key], &refusal{first: now})
	switch {
	case v != answer && (r.times > 0 || len(rs.all) < maxRefusals):
		rs.all[key], r.words, r.last, r.times = r, wordsOf(err), now, r.times+1
		if !r.lasting && (v == forbidden || r.times >= lastingCount && now.Sub(r.first) >= lastingAfter) {
			r.lasting, began = true, r.words
		}
	case !r.lasting:
		delete(rs.all, key)
	case now.Sub(r.last) >= lastingAfter: // a script that is refused on only some of its paths must not come and go with every call
		delete(rs.all, key)
		ended = r.words
	}
	return began, ended
}

// lasting returns Redis's words for the oldest refusal that lasts, if there is one.
func (rs *refusals) lasting() string {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.expire()
	var oldest refusal
	for _, r := range rs.all {
		if r.lasting && (!oldest.lasting || r.first.Before(oldest.first)) {
			oldest = *r
		}
	}
	return oldest.words
}

func (rs *refusals) expire() {
	maps.DeleteFunc(rs.all, func(_ refused, r *refusal) bool { return time.Since(r.last) > refusalLife })
	rs.count.Store(int32(len(rs.all)))
}
