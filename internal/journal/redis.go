package journal

import (
	"context"
	"embed"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/redislink"
)

//go:embed lua
var sources embed.FS

var (
	appendScript   = script("append")
	withdrawScript = script("withdraw")
	claimScript    = script("claim")
	abandonScript  = script("abandon")
	readScript     = script("read")
	renewScript    = script("renew")
	settleScript   = script("settle")
	pollScript     = script("poll")
	lookupScript   = script("lookup")
	listScript     = script("list")
	resolveScript  = script("resolve")
)

func script(name string) *redislink.Script {
	// Every test runs these, so a wrong name cannot go unseen.
	prelude, _ := sources.ReadFile("lua/prelude.lua")
	body, _ := sources.ReadFile("lua/" + name + ".lua")
	return redislink.NewScript(string(prelude) + string(body))
}

// The journal's calls are exempt from the link's budget: one that was not sent
// would let a write overtake another. They also leave the request's context
// behind, in which an earlier timeout would fail them at once.

func (j *Journal) run(s *redislink.Script, args ...any) *redis.Cmd {
	c := s.Command([]string{j.key("lanes")}, args...)
	c.Exempt = true
	c.Bulk = s == readScript || s == listScript || s == lookupScript || s == resolveScript || j.cfg.Batch > 1 && (s == claimScript || s == settleScript)
	return j.link.Do(context.Background(), c)
}

func (j *Journal) do(args ...any) *redis.Cmd {
	return j.link.Do(context.Background(), redislink.Command{Key: j.key("lanes"), Args: args, Exempt: true})
}

func (j *Journal) key(name string) string { return j.base + name }

func (j *Journal) reachable() bool { return j.link.Healthy(j.key("lanes")) }

// reply is an array that a script returned. What it lacks reads as zero.
type reply []any

func (r reply) at(i int) any {
	if i < len(r) {
		return r[i]
	}
	return nil
}

func (r reply) text(i int) string {
	s, _ := r.at(i).(string)
	return s
}

func (r reply) number(i int) int64 {
	if n, ok := r.at(i).(int64); ok {
		return n
	}
	n, _ := strconv.ParseInt(r.text(i), 10, 64)
	return n
}

func (r reply) array(i int) reply {
	items, _ := r.at(i).([]any)
	return items
}

func array(cmd *redis.Cmd) (reply, error) { return cmd.Slice() }

// timeOf reads the time in a stream ID, by Redis's clock.
func timeOf(streamID string) time.Time {
	text, _, _ := strings.Cut(streamID, "-")
	ms, _ := strconv.ParseInt(text, 10, 64)
	return time.UnixMilli(ms)
}

func unavailable(err error) bool { return errors.Is(err, redislink.ErrUnavailable) }
