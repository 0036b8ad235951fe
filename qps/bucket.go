package qps

import (
	"time"

	"golang.org/x/time/rate"
)

// bucket is a token bucket whose tokens are nanoseconds of a limit's time, so
// that claims of different rates can share it. It only ever holds debt: the
// burst is each claim's own headroom. x/time/rate does the refilling, as the
// standard and well-tried bucket, and fullAt is read back from it.
type bucket struct {
	tokens rate.Limiter
	// spent is the date of the last spend, and fullAt the end of the debt.
	spent, fullAt Time
}

// reset replaces the debt with one that ends at fullAt.
func (b *bucket) reset(now, fullAt Time) {
	b.tokens = *rate.NewLimiter(rate.Limit(time.Second), 0)
	// Nothing may be dated before now, since what was spent then is forgotten.
	b.spent, b.fullAt = now, 0
	b.owe(now, fullAt)
}

// owe extends the debt to at least fullAt.
func (b *bucket) owe(now, fullAt Time) { b.spend(now, fullAt.Sub(max(b.fullAt, now))) }

func (b *bucket) spend(at Time, price time.Duration) {
	if price <= 0 {
		return
	}
	// A limiter forgives debt when time goes back, refuses to reserve more than
	// its burst, and saves up to its burst when idle.
	b.spent = max(b.spent, at)
	t := b.spent.Wall()
	b.tokens.SetBurstAt(t, int(price))
	b.fullAt = b.spent.Add(b.tokens.ReserveN(t, int(price)).DelayFrom(t))
	b.tokens.SetBurstAt(t, 0)
}
