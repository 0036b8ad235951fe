package batching

import "bytes"

// Part is one message of a batch, on its way to one destination.
type Part[Destination comparable] struct {
	To   Destination
	Body []byte
}

// Combined is one message made of several.
type Combined struct {
	// Parts indexes what it was made of, in order.
	Parts []int
	Body  []byte
}

// Combine joins bodies with newlines: one message for each destination, split
// between parts so that none passes maxBytes. A part that is larger goes alone.
func Combine[Destination comparable](parts []Part[Destination], maxBytes int) []Combined {
	type filling struct{ index, bytes int }
	var combined []Combined
	open := map[Destination]filling{}
	for i, part := range parts {
		f, ok := open[part.To]
		f.bytes += 1 + len(part.Body)
		if !ok || f.bytes > maxBytes {
			f = filling{len(combined), len(part.Body)}
			combined = append(combined, Combined{})
		}
		open[part.To] = f
		combined[f.index].Parts = append(combined[f.index].Parts, i)
	}
	for i, c := range combined {
		bodies := make([][]byte, len(c.Parts))
		for j, part := range c.Parts {
			bodies[j] = parts[part].Body
		}
		combined[i].Body = bytes.Join(bodies, []byte{'\n'})
	}
	return combined
}
