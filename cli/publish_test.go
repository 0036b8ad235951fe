package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReadLines(t *testing.T) {
	for _, test := range []struct {
		name, input, problem string
		want                 []string
	}{
		{name: "no last line end", input: "a\n b ", want: []string{"a", " b "}},
		{name: "saved on Windows", input: "\uFEFFa\r\n\r\n12345\r\n", want: []string{"a", "12345"}},
		{name: "UTF-16", input: "\xff\xfea\x00\r\x00\n\x00\xe9\x00", want: []string{"a", "é"}},
		{name: "not UTF-8", input: "a\xff\x00\n", want: []string{"a\xff\x00"}},
		{name: "one byte too long", input: "a\n123456\nb", want: []string{"a"}, problem: "line 2 is longer"},
		{name: "far too long", input: "a\n\n" + strings.Repeat("x", 99), want: []string{"a"}, problem: "line 3 is longer"},
	} {
		lines := make(chan []byte, len(test.input))
		err := readLines(t.Context(), strings.NewReader(test.input), 5, lines)
		close(lines)
		var got []string
		for line := range lines {
			got = append(got, string(line))
		}
		assert.Equal(t, test.want, got, test.name)
		if test.problem == "" {
			assert.NoError(t, err, test.name)
		} else {
			assert.ErrorContains(t, err, test.problem, test.name)
		}
	}
}
