package session

import (
	"context"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Retry paces attempts, and logs a failure once for as long as it stays the same.
type Retry struct {
	log     *slog.Logger
	backoff *backoff.ExponentialBackOff
	said    string
}

// NewRetry starts with a short pause.
func NewRetry(log *slog.Logger) *Retry {
	b := backoff.NewExponentialBackOff()
	b.InitialInterval, b.MaxInterval = 100*time.Millisecond, 2*time.Second
	return &Retry{log: log, backoff: b}
}

// After is Pause for a failure.
func (r *Retry) After(ctx context.Context, doing string, err error) bool {
	if ctx.Err() == nil && err.Error() != r.said {
		r.said = err.Error()
		r.log.Warn(doing, "cause", err)
	}
	return r.Pause(ctx)
}

// Pause reports whether to go on.
func (r *Retry) Pause(ctx context.Context) bool { return Sleep(ctx, r.backoff.NextBackOff()) }

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
