package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

const (
	testFrameSize  = 131072
	heartbeatFrame = 8
)

func frameOf(kind byte, channel uint16, payload []byte) []byte {
	return append(appendSized(binary.BigEndian.AppendUint16([]byte{kind}, channel), payload), frameEnd)
}

func method(class, id byte, arguments ...[]byte) []byte {
	return frameOf(methodFrame, 0, append([]byte{0, class, 0, id}, slices.Concat(arguments...)...))
}

var greeting = method(10, 10, []byte{0, 9}, appendSized(nil, nil), appendSized(nil, []byte("PLAIN")), appendSized(nil, []byte("en_US")))

// withHeaders is the payload for a 3-byte body with a content type, these headers and a priority.
func withHeaders(entries []byte) []byte {
	return append(appendSized([]byte{0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 0xA8, 0, 1, 't'}, entries), 7)
}

func nested(container byte, depth int) []byte {
	var inner []byte
	for range depth - 1 {
		if container == 'F' {
			inner = appendEntry(nil, "n", 'F', inner)
		} else {
			inner = appendSized([]byte{'A'}, inner)
		}
	}
	return appendEntry(nil, "n", container, inner)
}

func voids(count int) (entries []byte) {
	for i := range count {
		entries = append(entries, 2, byte(i>>8), byte(i), 'V')
	}
	return entries
}

func filling(frameSize int) []byte {
	empty := frameOf(headerFrame, 1, withHeaders(appendEntry(nil, "n", 'S', nil)))
	return appendEntry(nil, "n", 'S', make([]byte, frameSize-len(empty)))
}

func everyType() (entries []byte) {
	for size, types := range []string{0: "V", 1: "tbB", 2: "su", 4: "IifSxAF", 5: "D", 8: "ldT"} {
		for _, fieldType := range []byte(types) {
			entries = append(append(entries, 1, fieldType, fieldType), make([]byte, size)...)
		}
	}
	return entries
}

// tables lie on either side of each of the library's limits.
var tables = map[string]struct {
	entries []byte
	flaw    string
}{
	"empty":          {nil, ""},
	"every type":     {everyType(), ""},
	"deepest table":  {nested('F', 32), ""},
	"deeper table":   {nested('F', 33), flawTooDeep},
	"deepest array":  {nested('A', 32), ""},
	"deeper array":   {nested('A', 33), flawTooDeep},
	"longest table":  {voids(8192), ""},
	"longer table":   {voids(8193), flawTooMany},
	"longest array":  {appendEntry(nil, "n", 'A', bytes.Repeat([]byte("V"), 8192)), ""},
	"longer array":   {appendEntry(nil, "n", 'A', bytes.Repeat([]byte("V"), 8193)), flawTooMany},
	"largest frame":  {filling(testFrameSize), ""},
	"larger frame":   {filling(testFrameSize + 1), flawTooLarge},
	"type L":         {[]byte("\x01nL12345678"), flawUnknownType},
	"type 0":         {[]byte("\x01n\x00\x00"), flawUnknownType},
	"name alone":     {[]byte("\x01n"), flawCutShort},
	"endless string": {[]byte("\x01nS\xff\xff\xff\xff"), flawCutShort},
}

// script answers each write with its next line, which is the only way to the library's decoder.
type script struct {
	lines   chan []byte
	allowed chan []byte
	rest    []byte
}

func (s *script) Write(p []byte) (int, error) {
	if line, ok := <-s.lines; ok {
		s.allowed <- line
	}
	return len(p), nil
}

func (s *script) Read(p []byte) (int, error) {
	if len(s.rest) == 0 {
		if s.rest = <-s.allowed; s.rest == nil {
			return 0, io.EOF
		}
	}
	n := copy(p, s.rest)
	s.rest = s.rest[n:]
	return n, nil
}

func (s *script) Close() error {
	s.allowed <- nil
	return nil
}

// libraryDecodes reports whether the client library reads past the frame, to a close that follows it.
func libraryDecodes(frame []byte) bool {
	s := &script{lines: make(chan []byte, 4), allowed: make(chan []byte, 5)}
	s.lines <- greeting
	s.lines <- method(10, 30, []byte{0, 0}, binary.BigEndian.AppendUint32(nil, testFrameSize), []byte{0, 0})
	s.lines <- frameOf(heartbeatFrame, 0, nil) // the library reports a close only once it waits for an answer
	s.lines <- slices.Concat(frame, method(10, 50, []byte{0, 200, 0, 0, 0, 0, 0}))
	close(s.lines)
	_, err := amqp.Open(s, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{}}})
	closed, ok := errors.AsType[*amqp.Error](err)
	return ok && closed.Code == 200
}

// guarded returns what the library gets for a frame, and checks that its neighbours are unharmed.
func guarded(t *testing.T, frame []byte, pace func(io.Reader) io.Reader) []byte {
	body := frameOf(bodyFrame, 1, []byte{headerFrame, 0, 1})
	g := newGuard(pace(bytes.NewReader(slices.Concat(greeting, frame, body))))
	g.setFrameSize(testFrameSize)
	all, err := io.ReadAll(pace(g))
	require.NoError(t, err)
	require.True(t, bytes.HasPrefix(all, greeting) && bytes.HasSuffix(all, body))
	return all[len(greeting) : len(all)-len(body)]
}

func TestTheGuardStopsExactlyWhatTheLibraryRefuses(t *testing.T) {
	for name, table := range tables {
		t.Run(name, func(t *testing.T) {
			frame := frameOf(headerFrame, 1, withHeaders(table.entries))
			require.Equal(t, table.flaw, flawIn(frame, testFrameSize))
			require.Equal(t, table.flaw == "", libraryDecodes(frame))

			want := frame
			if table.flaw != "" {
				reason := appendEntry(nil, UnreadableHeader, 'S', []byte(table.flaw))
				stubWith := func(raw []byte) []byte {
					return frameOf(headerFrame, 1, withHeaders(appendEntry(reason, RawHeadersHeader, 'x', raw)))
				}
				want = stubWith(table.entries[:min(len(table.entries), testFrameSize-8192-len(stubWith(nil)))])
			}
			require.True(t, bytes.Equal(want, guarded(t, frame, iotest.OneByteReader)))
			require.True(t, libraryDecodes(want))
		})
	}
}

func FuzzGuard(f *testing.F) {
	for _, table := range tables {
		if len(table.entries) < 1000 {
			f.Add(withHeaders(table.entries))
		}
	}
	f.Add(append(bytes.Repeat([]byte{0xff}, preambleSize+flagsSize), make([]byte, 25)...))
	f.Fuzz(func(t *testing.T, payload []byte) {
		frame := frameOf(headerFrame, 1, payload)
		got := guarded(t, frame, iotest.HalfReader)
		require.True(t, libraryDecodes(got))
		// The library is laxer in one way: it takes an array that is cut short for a shorter array.
		if flaw := flawIn(frame, testFrameSize); flaw != "" && flaw != flawCutShort {
			require.False(t, libraryDecodes(frame), flaw)
		}
	})
}

func TestPassingAFrameAllocatesNothing(t *testing.T) {
	const runs = 1000
	frame := frameOf(headerFrame, 1, withHeaders(append(everyType(), nested('F', 3)...)))
	g := newGuard(bytes.NewReader(bytes.Repeat(frame, runs+1)))
	g.greeted = true
	s := &socket{guard: g}
	into := make([]byte, len(frame))
	var err error
	require.Zero(t, testing.AllocsPerRun(runs, func() { _, err = io.ReadFull(s, into) }))
	require.NoError(t, err)
}

func TestAnotherProtocolIsRecognised(t *testing.T) {
	_, err := io.ReadAll(newGuard(bytes.NewReader([]byte("HTTP/1.1 400 Bad Request\r\n"))))
	require.ErrorIs(t, err, errNotAMQP)
}
