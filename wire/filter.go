package wire

import (
	"bytes"
	"encoding/binary"
	"io"
)

const (
	protocolHeaderSize = 8

	// A method frame's payload opens with its class and its number.
	channelOpen    = 20<<16 | 10
	channelCloseOk = 20<<16 | 41
)

// filter drops outgoing methods for a channel that the broker has closed. The client library
// can send a request just after its close-ok, and the broker would close the whole connection.
type filter struct {
	next io.Writer
	// closed has the channels that have sent a close-ok and no open since.
	closed map[uint16]bool
	// The last write ended inside a frame: passing bytes are still to come, or held is its start.
	passing int
	held    []byte
}

func newFilter(next io.Writer) *filter {
	return &filter{next: next, closed: map[uint16]bool{}, passing: protocolHeaderSize}
}

func (f *filter) Write(p []byte) (int, error) {
	data := p
	if len(f.held) > 0 {
		data = append(f.held, p...)
	}
	from, at := 0, f.passing
	for at+frameStart <= len(data) {
		end := at + frameOverhead + int(binary.BigEndian.Uint32(data[at+3:]))
		if data[at] == methodFrame {
			if end > len(data) {
				break
			}
			if f.drops(data[at:end]) {
				// An error would come again below.
				_, _ = f.next.Write(data[from:at])
				from = end
			}
		}
		at = end
	}
	end := min(at, len(data))
	f.passing, f.held = at-end, bytes.Clone(data[end:])
	if _, err := f.next.Write(data[from:end]); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *filter) drops(frame []byte) bool {
	channel, method := binary.BigEndian.Uint16(frame[1:]), binary.BigEndian.Uint32(frame[frameStart:])
	switch {
	case method == channelOpen:
		delete(f.closed, channel)
	case f.closed[channel]:
		return true
	case method == channelCloseOk:
		f.closed[channel] = true
	}
	return false
}
