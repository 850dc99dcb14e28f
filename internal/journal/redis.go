package journal

import (
	"embed"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

//go:embed lua
var sources embed.FS

var (
	appendScript   = script("append")
	acceptScript   = script("accept")
	beginScript    = script("begin")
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

func script(name string) *redisio.Script {
	// Every test runs these, so a wrong name cannot go unseen.
	prelude, _ := sources.ReadFile("lua/prelude.lua")
	body, _ := sources.ReadFile("lua/" + name + ".lua")
	return redisio.NewScript(redislua.Members + string(prelude) + string(body))
}

// run calls a script, outside the link's budget: a call that was not sent would
// let a write overtake another.
//
// The scripts work out most of their keys as they go. While a Cluster moves the
// slot, some of those are on one server and some on the other, and a script
// would fail half way or see an empty queue. So each declares a key that never
// exists. A Cluster refuses such a call before it starts, until the move is over.
func (j *Journal) run(s *redisio.Script, args ...any) *redis.Cmd {
	c := s.Command([]string{j.key("lanes"), j.key("absent")}, args...)
	c.Bulk = s == readScript || s == listScript || s == lookupScript || s == resolveScript || j.cfg.Batch > 1 && (s == claimScript || s == settleScript)
	return j.link.DoEvenIfFull(c)
}

func (j *Journal) do(args ...any) *redis.Cmd {
	return j.link.DoEvenIfFull(redisio.Command{Key: j.key("lanes"), Args: args})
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

func unavailable(err error) bool { return errors.Is(err, redisio.ErrUnavailable) }
