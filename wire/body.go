package wire

import "encoding/binary"

// largeBody is the size from which a body is worth erasing.
const largeBody = 64 << 10

// bodyWatcher makes the client library let go of a large body, which it would keep
// until the channel's next message begins. So it follows each with the start of an
// empty delivery, which the library abandons when a real method comes.
type bodyWatcher struct {
	// While watching, a large body is arriving on channel and lacks so many bytes.
	watching bool
	channel  uint16
	lacking  int64
}

func (w *bodyWatcher) noteHeader(frame []byte) {
	w.channel = binary.BigEndian.Uint16(frame[1:])
	w.lacking = int64(binary.BigEndian.Uint64(frame[frameStart+preambleSize-8:]))
	w.watching = w.lacking >= largeBody
}

func (w *bodyWatcher) noteBody(start []byte, size uint32) {
	if binary.BigEndian.Uint16(start[1:]) == w.channel {
		w.lacking -= int64(size)
	}
}

// eraser returns the frame to put in now, if a large body has just ended.
func (w *bodyWatcher) eraser() []byte {
	if !w.watching || w.lacking > 0 {
		return nil
	}
	w.watching = false
	emptyDeliver := [16]byte{0, 60, 0, 60}
	return append(appendSized(binary.BigEndian.AppendUint16([]byte{methodFrame}, w.channel), emptyDeliver[:]), frameEnd)
}
