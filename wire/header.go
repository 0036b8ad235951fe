package wire

import "encoding/binary"

// The only two headers of a message whose own could not be decoded.
const (
	// UnreadableHeader is a string that says why.
	UnreadableHeader = "qps-unreadable"
	// RawHeadersHeader is a []byte: the table's entries as they were encoded, as far as they fit.
	RawHeadersHeader = "qps-raw-headers"
)

const (
	// stubHeadroom is left free in a stub's frame, for the headers of a dead letter.
	stubHeadroom = 8 << 10
	// A content header opens with a class, a weight and the body's size. Flags
	// follow, whose highest bit stands for the first property.
	preambleSize = 12
	flagsSize    = 2
	firstFlag    = 1 << 15
)

// propertyTypes lists the basic class's properties in order, as field types.
var propertyTypes = [...]byte{
	shortString, shortString, 'F', 'B', 'B', shortString, shortString,
	shortString, shortString, 'T', shortString, shortString, shortString, shortString,
}

const headersProperty = 2

// contentHeader is a frame cut into its parts, each still encoded.
type contentHeader struct {
	preamble   []byte
	properties [len(propertyTypes)][]byte // nil where absent
}

// split cuts a frame up. If it ends early, the parts before that are returned.
func split(frame []byte) (header contentHeader, whole bool) {
	payload := frame[frameStart : len(frame)-1]
	if len(payload) < preambleSize+flagsSize {
		return header, false
	}
	header.preamble = payload[:preambleSize]
	flags, rest := binary.BigEndian.Uint16(payload[preambleSize:]), payload[preambleSize+flagsSize:]
	for i, fieldType := range propertyTypes {
		if flags&(firstFlag>>i) == 0 {
			continue
		}
		size, flaw := valueSize(fieldType, rest)
		if flaw != "" {
			return header, false
		}
		header.properties[i], rest = rest[:size], rest[size:]
	}
	return header, true
}

func (h *contentHeader) tableEntries() []byte {
	if table := h.properties[headersProperty]; table != nil {
		return table[lengthSize:]
	}
	return nil
}

// flawIn says why the client library would refuse a content-header frame, or
// returns "". It runs for every message, and allocates nothing.
func flawIn(frame []byte, frameSize int) string {
	if len(frame) > frameSize {
		return flawTooLarge
	}
	header, whole := split(frame)
	if !whole {
		return flawCutShort
	}
	return flawInContainer('F', header.tableEntries(), 0)
}

// stub returns a frame with the same channel, body size and other properties.
func stub(frame []byte, flaw string, frameSize int) []byte {
	header, _ := split(frame)
	raw := header.tableEntries()
	withRaw := func(raw []byte) []byte {
		entries := appendEntry(nil, UnreadableHeader, 'S', []byte(flaw))
		entries = appendEntry(entries, RawHeadersHeader, 'x', raw)
		header.properties[headersProperty] = appendSized(nil, entries)
		return header.frame(binary.BigEndian.Uint16(frame[1:]))
	}
	room := max(0, frameSize-stubHeadroom-len(withRaw(nil)))
	return withRaw(raw[:min(len(raw), room)])
}

func (h *contentHeader) frame(channel uint16) []byte {
	payload := make([]byte, preambleSize+flagsSize)
	copy(payload, h.preamble)
	var flags uint16
	for i, property := range h.properties {
		if property != nil {
			flags |= firstFlag >> i
			payload = append(payload, property...)
		}
	}
	binary.BigEndian.PutUint16(payload[preambleSize:], flags)
	frame := binary.BigEndian.AppendUint16([]byte{headerFrame}, channel)
	return append(appendSized(frame, payload), frameEnd)
}

func appendEntry(table []byte, name string, fieldType byte, value []byte) []byte {
	table = append(append(table, byte(len(name))), name...)
	return appendSized(append(table, fieldType), value)
}

func appendSized(to, value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(value))), value...)
}
