package dashboard

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestSessionsExpire(t *testing.T) {
	ss, began := newSessions(func(*session) {}), time.Now()
	idle, busy := ss.add("a", nil, nil, began), ss.add("a", nil, nil, began)
	assert.Nil(t, ss.use("", began))
	assert.Nil(t, ss.use(idle.token, began.Add(sessionIdle+time.Second)))
	for age := time.Duration(0); age <= sessionLife; age += sessionIdle {
		assert.Same(t, busy, ss.use(busy.token, began.Add(age)))
	}
	assert.Nil(t, ss.use(busy.token, began.Add(sessionLife+time.Second)))
}

func TestSessionsAreBounded(t *testing.T) {
	var ended atomic.Int64
	ss, now := newSessions(func(*session) { ended.Add(1) }), time.Now()
	oldest := ss.add("operator", nil, nil, now)
	for range maxSessions {
		ss.add("script", nil, nil, now.Add(time.Second))
	}
	assert.Len(t, ss.byToken, 1+maxSessionsPerUser)
	assert.NotNil(t, ss.use(oldest.token, now), "one user does not push out another")

	for i := range maxSessions {
		ss.add(strconv.Itoa(i), nil, nil, now.Add(time.Minute))
	}
	ss.ending.Wait()
	assert.Len(t, ss.byToken, maxSessions)
	assert.EqualValues(t, 1+maxSessions, ended.Load(), "each that is pushed out is closed")
}
