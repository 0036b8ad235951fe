package batching

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWait(t *testing.T) {
	policy := Policy{Size: 3, Timeout: time.Second}
	require.Equal(t, 600*time.Millisecond, policy.Wait(2, 400*time.Millisecond))
	require.Zero(t, policy.Wait(3, 0))
	require.Zero(t, policy.Wait(1, time.Hour))
}

func TestCombineMakesOneMessageForEachDestinationWithinTheSize(t *testing.T) {
	parts := []Part[string]{
		{"x", []byte("aa")}, {"y", []byte("b")}, {"x", nil}, {"x", []byte("c")},
		{"x", []byte("d")}, {"y", []byte("too large")}, {"y", []byte("e")},
	}
	require.Equal(t, []Combined{
		{[]int{0, 2, 3}, []byte("aa\n\nc")},
		{[]int{1}, []byte("b")},
		{[]int{4}, []byte("d")},
		{[]int{5}, []byte("too large")},
		{[]int{6}, []byte("e")},
	}, Combine(parts, 5))
}
