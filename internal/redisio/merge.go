package redisio

import (
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// mergePause is how long a lane sends parts one by one after a merged call has mostly failed.
const mergePause = 5 * time.Second

// Part is Command for a script that works on any number of keys, each with as
// many args. Parts that wait for one server together are sent as one call.
//
// The script gets all keys and then all args, in order. On a Cluster only the
// first key is in KEYS and ARGV starts with the others, which are on the same
// server but in other slots. It returns a list with one value for each key, or
// false for a key that it could not reach and did not change. That part is then
// sent alone. A part's reply is a list of its one value.
func (s *Script) Part(key string, args ...any) Command {
	c := s.Command([]string{key}, args...)
	c.part = true
	return c
}

// merged is one call that stands for several parts.
type merged struct {
	call
	parts []*call
}

// merge returns the calls to send for batch, and the merged one among them, if any.
func (ln *lane) merge(batch []*call) ([]*call, *merged) {
	first := slices.IndexFunc(batch, func(c *call) bool { return c.command.part })
	if first < 0 || first == len(batch)-1 || int64(ln.server.link.now()) < ln.server.apartUntil.Load() {
		return batch, nil
	}
	model := batch[first].command
	m := &merged{parts: make([]*call, 0, len(batch))}
	calls := []*call{&m.call}
	for _, c := range batch {
		if c.command.part && c.command.script == model.script {
			m.parts = append(m.parts, c)
		} else {
			calls = append(calls, c)
		}
	}
	if len(m.parts) == 1 {
		return batch, nil
	}

	const keyAt = 3 // after "evalsha", the digest and the number of keys
	declared := len(m.parts)
	if ln.server.link.servers.cluster != nil {
		declared = 1
	}
	args := append(make([]any, 0, keyAt+len(m.parts)*(len(model.Args)-keyAt)), model.Args[0], model.Args[1], declared)
	for _, c := range m.parts {
		args = append(args, c.command.Args[keyAt])
	}
	for _, c := range m.parts {
		args = append(args, c.command.Args[keyAt+1:]...)
	}
	m.command = Command{Args: args, script: model.script}
	return calls, m
}

// split gives each part its reply, and returns those that Redis did not run.
func (ln *lane) split(m *merged) (notRun []*call) {
	if m == nil {
		return nil
	}
	values, err := m.cmd.Slice()
	crossed := redis.HasErrorPrefix(err, "CROSSSLOT") // from a Cluster behind one address
	replies := make([]redis.Cmd, len(m.parts))
	for i, c := range m.parts {
		switch {
		case crossed, m.wasMoved(), m.lacksScript(), i < len(values) && values[i] == nil:
			notRun = append(notRun, c)
		case i < len(values):
			c.cmd = &replies[i]
			c.cmd.SetVal(values[i : i+1])
		default:
			c.cmd = m.cmd
		}
	}
	if classify(err, m.command.script) != outage && !m.lacksScript() && (err != nil || 2*len(notRun) > len(m.parts)) {
		ln.server.apartUntil.Store(int64(ln.server.link.now() + mergePause))
	}
	return notRun
}
