package httpcache

// reserve makes room in the buffer for a body of size bytes, if the budget has it.
func (c *capture) reserve(size int) bool {
	if size <= c.reserved {
		return true
	}
	size = max(size, min(2*c.reserved, int(c.fill.route.policy.MaxSize)))
	if !c.fill.route.cache.bodies.Grow(c.reserved, size) {
		return false
	}
	c.body, c.reserved = append(make([]byte, 0, size), c.body...), size
	return true
}

// takeBody empties the buffer.
func (c *capture) takeBody() *[]byte {
	body := new(c.body)
	c.fill.route.cache.bodies.Free(c.reserved)
	c.body, c.reserved = nil, 0
	return body
}

// release ends the handler's context, and ignores whatever it writes from now on.
func (c *capture) release() {
	c.takeBody()
	if c.mode != relaying {
		c.mode = answered
	}
	if c.cancel != nil {
		c.cancel()
	}
}
