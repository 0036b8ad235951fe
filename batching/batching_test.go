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
	part := func(to, body string) Part[string] { return Part[string]{To: to, Body: []byte(body)} }
	parts := []Part[string]{
		part("x", "aa"), part("y", "b"), part("x", ""), part("x", "c"), part("x", "d"), part("y", "too large"), part("y", "e"),
	}
	require.Equal(t, []Combined{
		{[]int{0, 2, 3}, []byte("aa\n\nc")},
		{[]int{1}, []byte("b")},
		{[]int{4}, []byte("d")},
		{[]int{5}, []byte("too large")},
		{[]int{6}, []byte("e")},
	}, Combine(parts, 5))
}

func TestCombineJoinsOnlyWhatANewlineCanSeparate(t *testing.T) {
	for _, c := range []struct {
		contentType, encoding string
		messages              int
	}{
		{"", "", 1}, {"application/json", "utf-8", 1}, {"text/plain", "UTF8", 1}, {"text/csv", "ISO-8859-1", 1}, {"", "identity", 1},
		{"application/json", "gzip", 2}, {"", "gzip:UTF-8", 2}, {"", "deflate", 2}, {"", "br", 2}, {"", "UTF-16", 2}, {"", "binary", 2},
		{"application/gzip", "", 2}, {"application/x-bzip2; a=b", "", 2}, {"application/json+zstd", "", 2},
	} {
		part := Part[string]{"x", c.contentType, c.encoding, []byte("a")}
		require.Len(t, Combine([]Part[string]{part, part}, 100), c.messages, "%+v", c)
	}
}
