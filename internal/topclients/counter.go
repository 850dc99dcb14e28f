package topclients

import "time"

// Counter finds the most frequent names, such as a route's URLs, with a Sampler
// in front of a Table. It is safe for concurrent use.
type Counter struct {
	started time.Time
	sampler Sampler
	table   Table
}

// NewCounter returns an empty Counter.
func NewCounter() *Counter { return &Counter{started: time.Now()} }

// Add counts one event.
func (c *Counter) Add(name string) {
	if !c.sampler.Skip() {
		c.add(name)
	}
}

func (c *Counter) add(name string) {
	var room [maxName]byte
	now := time.Since(c.started)
	c.table.Add(now, "", room[:copy(room[:], name)], c.sampler.Weight(now))
}

// Top returns the n most frequent names, most frequent first.
func (c *Counter) Top(n int) []Client { return c.table.Top(time.Since(c.started), n) }
