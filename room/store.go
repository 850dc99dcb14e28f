package room

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

// A store holds the fleet's marks. It is Redis, except in simulated time.
type store interface {
	fleetSize() int
	// exchange merges own into a line's marks, adds places to the tail and claims to entered, and returns the result.
	exchange(ctx context.Context, line string, own marks, places, claims float64) (marks, error)
}

// storedFor can be short, since instances and tickets bring the marks back. It should
// be: marks from before a long outage would call everybody in a line that began during it.
const storedFor = time.Minute

var exchangeScript = redisio.NewScript(`
local fields, added = {'head', 'tail', 'due', 'entered', 'pauses'}, {0, ARGV[6], 0, ARGV[7], 0}
local stored = redis.call('HMGET', KEYS[1], unpack(fields))
local marks, update = {}, {}
for i, field in ipairs(fields) do
  local own = tonumber(ARGV[i])
  marks[i] = string.format('%.6f', math.max(own, tonumber(stored[i] or '') or own) + tonumber(added[i]))
  update[2 * i - 1], update[2 * i] = field, marks[i]
end
redis.call('HSET', KEYS[1], unpack(update))
redis.call('PEXPIRE', KEYS[1], ARGV[8])
return marks`)

type redisStore struct{ link *redisio.Link }

func (s redisStore) fleetSize() int { return s.link.FleetSize() }

func (s redisStore) exchange(ctx context.Context, line string, own marks, places, claims float64) (marks, error) {
	call := exchangeScript.Command([]string{s.link.Key("room:v1:" + line)}, own.head, own.tail, own.due, own.entered, own.pauses, places, claims, storedFor.Milliseconds())
	call.Exempt = places == 0 // a flood of newcomers must not cut the instances off from one another
	m, err := s.link.Do(ctx, call).Float64Slice()
	if err != nil {
		return marks{}, err
	}
	if len(m) != 5 || !(math.Abs(m[0]+m[1]+m[2]+m[3]+m[4]) < math.MaxInt64) {
		return marks{}, errors.New("room: the line in Redis cannot be read")
	}
	return marks{head: m[0], tail: m[1], due: m[2], entered: m[3], pauses: m[4]}, nil
}
