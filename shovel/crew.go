package shovel

// crew runs jobs beside the loop, a few at a time.
type crew struct {
	free    int
	waiting []func()
}

// hire has a crew run job, and the loop run then. A job that fails ends the session.
func (o *owner) hire(c *crew, doing string, job func() error, then func()) {
	begin := func() {
		o.start(doing, func() error {
			if err := job(); err != nil {
				return err
			}
			o.post(func() {
				c.free++
				then()
				c.dispatch()
			})
			return nil
		})
	}
	c.waiting = append(c.waiting, begin)
	c.dispatch()
}

func (c *crew) dispatch() {
	for c.free > 0 && len(c.waiting) > 0 {
		begin := c.waiting[0]
		c.waiting[0], c.waiting = nil, c.waiting[1:]
		c.free--
		begin()
	}
}
