package header

import amqp "github.com/rabbitmq/amqp091-go"

// Size is the measure of a header, or of a table of them.
type Size struct {
	// Bytes is what it takes in AMQP's encoding.
	Bytes int
	// Fields counts the values within it, at any depth.
	Fields int
	// Depth is 0 for a single value, and 1 for a table or array of them.
	Depth int
}

// MeasureTable measures a table's fields, with their names.
func MeasureTable(table amqp.Table) Size {
	size := Size{Depth: 1}
	for name, v := range table {
		size.add(1+len(name), v)
	}
	return size
}

func (s *Size) add(nameBytes int, v any) {
	field := MeasureField(v)
	s.Bytes, s.Fields, s.Depth = s.Bytes+nameBytes+field.Bytes, s.Fields+1+field.Fields, max(s.Depth, 1+field.Depth)
}

// MeasureField measures one value, without its name.
func MeasureField(v any) (size Size) {
	const tag, length = 1, 4
	switch v := v.(type) {
	case nil:
	case bool, int8, uint8:
		size.Bytes = 1
	case int16, uint16:
		size.Bytes = 2
	case int32, uint32, float32, int:
		size.Bytes = 4
	case amqp.Decimal:
		size.Bytes = 5
	case string:
		size.Bytes = length + len(v)
	case []byte:
		size.Bytes = length + len(v)
	case amqp.Table:
		size = MeasureTable(v)
		size.Bytes += length
	case []any:
		size = Size{Bytes: length, Depth: 1}
		for _, item := range v {
			size.add(0, item)
		}
	default:
		size.Bytes = 8
	}
	size.Bytes += tag
	return size
}
