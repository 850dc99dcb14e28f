package limiter

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"strings"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/redislink"
)

const (
	// keyspace names the format of the limiter's keys and values.
	keyspace = "limit:v1:"
	// redisRounding covers the precision at which redis_rate stores time.
	redisRounding = 2 * time.Microsecond
)

func (r *Rule) redisKey(key string) string { return r.keyEnding(r.suffix(key)) }

// keyEnding returns the Redis key of the bucket whose client has the given suffix.
func (r *Rule) keyEnding(suffix string) string {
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
	level := r.burst - r.tokensIn(max(0, result.ResetAfter-redisRounding))
	return answer{granted: result.RetryAfter < 0, level: level}, nil
}

// scriptRunner sends redis_rate's script through the link, on a key of ours.
type scriptRunner struct {
	redis.Cmdable // nil: AllowN calls only the two methods below

	link *redislink.Link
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
	return s.link.Do(ctx, redislink.Command{Key: s.key, Args: append(command, args...)})
}
