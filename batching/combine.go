package batching

import (
	"bytes"
	"regexp"
	"strings"
)

var (
	// plainEncoding matches the content encodings under which a newline is one byte
	// that ends a line. Clients put a character set there as often as a compression.
	plainEncoding  = regexp.MustCompile(`(?i)^(|identity|[78]bit|utf[-_]?8|(us-)?ascii|latin-?\d|iso-?8859-\d+|(windows-|cp)125\d)$`)
	compressedType = regexp.MustCompile(`(?i)[/+](x-)?(gzip|zip|zlib|zstd|bzip2|xz|lz4|brotli|snappy)\s*(;|$)`)
)

// Part is one message of a batch, on its way to one destination.
type Part[Destination comparable] struct {
	To Destination
	// ContentType and ContentEncoding are the message's properties.
	ContentType, ContentEncoding string
	Body                         []byte
}

// joins reports whether first's properties would describe both bodies, joined.
func (p Part[Destination]) joins(first Part[Destination]) bool {
	return strings.EqualFold(p.ContentType, first.ContentType) && strings.EqualFold(p.ContentEncoding, first.ContentEncoding) &&
		plainEncoding.MatchString(p.ContentEncoding) && !compressedType.MatchString(p.ContentType)
}

// Combined is one message made of several.
type Combined struct {
	// Parts indexes what it was made of, in order.
	Parts []int
	Body  []byte
}

// Combine joins each destination's bodies with newlines, in order. A new message
// begins where the content type or encoding changes, and where one would pass
// maxBytes. A part that is compressed, or larger than that, goes alone.
func Combine[Destination comparable](parts []Part[Destination], maxBytes int) []Combined {
	type filling struct{ index, bytes int }
	var combined []Combined
	open := map[Destination]filling{}
	for i, part := range parts {
		f, ok := open[part.To]
		f.bytes += 1 + len(part.Body)
		if !ok || f.bytes > maxBytes || !part.joins(parts[combined[f.index].Parts[0]]) {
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
