package wire

import "encoding/binary"

// The client library's limits, from its read.go. The tests hold the two together.
const (
	deepestNesting = 32
	mostElements   = 8192
)

const (
	flawTooLarge    = "the headers are larger than the broker's frame size"
	flawTooDeep     = "the headers are nested more than 32 deep"
	flawTooMany     = "a table or array in the headers has more than 8192 elements"
	flawUnknownType = "a header has a field type that the client library does not know"
	flawCutShort    = "the headers end in the middle of a value"
)

const (
	lengthSize = 4
	// shortString stands for names and properties. No field has this type.
	shortString = 0
)

// valueSize returns how many bytes the value at the start of data takes.
func valueSize(fieldType byte, data []byte) (size int, flaw string) {
	var needed uint64
	switch fieldType {
	case 'V':
	case 't', 'b', 'B':
		needed = 1
	case 's', 'u':
		needed = 2
	case 'I', 'i', 'f':
		needed = 4
	case 'D':
		needed = 5
	case 'l', 'd', 'T':
		needed = 8
	case shortString:
		if needed = 1; len(data) > 0 {
			needed += uint64(data[0])
		}
	case 'S', 'x', 'A', 'F':
		if needed = lengthSize; len(data) >= lengthSize {
			needed += uint64(binary.BigEndian.Uint32(data))
		}
	default:
		return 0, flawUnknownType
	}
	if needed > uint64(len(data)) {
		return 0, flawCutShort
	}
	return int(needed), ""
}

// flawInContainer checks the elements of a table ('F') or an array ('A').
func flawInContainer(container byte, data []byte, depth int) string {
	if depth > deepestNesting {
		return flawTooDeep
	}
	for count := 1; len(data) > 0; count++ {
		if count > mostElements {
			return flawTooMany
		}
		if container == 'F' {
			nameSize := 1 + int(data[0])
			if nameSize >= len(data) {
				return flawCutShort
			}
			data = data[nameSize:]
		}
		fieldType, value := data[0], data[1:]
		if fieldType == shortString {
			return flawUnknownType
		}
		size, flaw := valueSize(fieldType, value)
		if flaw == "" && (fieldType == 'F' || fieldType == 'A') {
			flaw = flawInContainer(fieldType, value[lengthSize:size], depth+1)
		}
		if flaw != "" {
			return flaw
		}
		data = value[size:]
	}
	return ""
}
