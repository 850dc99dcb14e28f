package limiter

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

const (
	// keyspace names the format of the limiter's keys and values.
	keyspace = "limit:v1:"
	// redisRounding covers the precision at which redis_rate stores time.
	redisRounding = 2 * time.Microsecond
)

var (
	//go:embed charge.lua
	chargeSource string
	chargeScript = redisio.NewScript(redislua.Clock + chargeSource)
)

// redisKey returns that of the client which has the given suffix.
func (r *Rule) redisKey(suffix string) string {
	return r.limiter.link.Key(keyspace + r.id + ":" + suffix)
}

// suffix ends a client's Redis keys. It is a hash, since key may be a credential, and of any size.
func (r *Rule) suffix(key string) string {
	if r.limit.Global {
		return "global"
	}
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:16])
}

func suffixOf(redisKey string) string { return redisKey[strings.LastIndexByte(redisKey, ':')+1:] }

// answer is what Redis made of a charge.
type answer struct {
	granted bool
	level   float64 // the tokens in the bucket afterwards
}

// charge takes tokens from a bucket in Redis, all or none, unless that would
// leave it more than overdraft below empty. Negative tokens are a refund.
func (r *Rule) charge(ctx context.Context, key string, tokens, overdraft float64) (answer, error) {
	defer r.limiter.charging.Add(-1)
	if r.limiter.charging.Add(1) > 1 {
		return r.chargeWithOthers(ctx, key, tokens, overdraft)
	}
	return r.chargeAlone(ctx, key, tokens, overdraft)
}

// chargeWithOthers lets the link put concurrent charges in one call, which redis_rate's script cannot take.
func (r *Rule) chargeWithOthers(ctx context.Context, key string, tokens, overdraft float64) (answer, error) {
	nanos := func(tokens float64) int64 { return int64(math.Round(min(tokens*r.interval, float64(2*maxRefill)))) }
	reply, err := r.limiter.link.Do(ctx, chargeScript.Part(key, nanos(tokens), nanos(r.burst+overdraft))).Int64Slice()
	switch {
	case err != nil:
		return answer{}, err
	case len(reply) != 1:
		return answer{}, fmt.Errorf("limiter: unexpected reply %v", reply)
	case reply[0] < 0:
		return answer{level: r.levelIfFullIn(time.Duration(-1 - reply[0]))}, nil
	}
	return answer{granted: true, level: r.levelIfFullIn(time.Duration(reply[0]))}, nil
}

// levelIfFullIn is the tokens in a bucket that Redis says is full in d.
func (r *Rule) levelIfFullIn(d time.Duration) float64 {
	return r.burst - r.tokensIn(max(0, d-redisRounding))
}

func (r *Rule) chargeAlone(ctx context.Context, key string, tokens, overdraft float64) (answer, error) {
	// redis_rate counts in whole numbers, so a slow token is cut into parts
	// of about a millisecond. Its bucket stores time, which this leaves as it is.
	parts := math.Ceil(r.interval / float64(time.Millisecond))
	limit := redis_rate.Limit{
		Rate:   r.limit.Rate.Count * int(parts),
		Period: r.limit.Rate.Per,
		Burst:  int(math.Ceil((r.burst + overdraft) * parts)),
	}
	result, err := redis_rate.NewLimiter(scriptRunner{link: r.limiter.link, key: key}).
		AllowN(ctx, "", limit, int(tokens*parts))
	if err != nil {
		return answer{}, err
	}
	// Result.Remaining is often one low, and zero on any denial.
	return answer{granted: result.RetryAfter < 0, level: r.levelIfFullIn(result.ResetAfter)}, nil
}

// scriptRunner sends redis_rate's script through the link, on a key of ours.
type scriptRunner struct {
	rateClient // nil: AllowN calls only the two methods below

	link *redisio.Link
	key  string
}

func (s scriptRunner) EvalSha(ctx context.Context, sha string, _ []string, args ...any) *redis.Cmd {
	return s.run(ctx, "evalsha", sha, args)
}

func (s scriptRunner) Eval(ctx context.Context, script string, _ []string, args ...any) *redis.Cmd {
	return s.run(ctx, "eval", script, args)
}

func (s scriptRunner) run(ctx context.Context, verb, script string, args []any) *redis.Cmd {
	command := append(make([]any, 0, 4+len(args)), verb, script, 1, s.key)
	return s.link.Do(ctx, redisio.Command{Key: s.key, Args: append(command, args...)})
}

// rateClient is what redis_rate asks of a client.
type rateClient interface {
	redis.Scripter
	Del(ctx context.Context, keys ...string) *redis.IntCmd
}
