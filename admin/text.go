package admin

import (
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text is other people's bytes: a key, a header, a body.
//
// In JSON it is an ordinary string, except that each byte which is not UTF-8
// becomes U+FFFD and two hex digits, as does each byte of a real U+FFFD.
type Text string

const byteMark = string(utf8.RuneError)

// MarshalText implements encoding.TextMarshaler.
func (t Text) MarshalText() ([]byte, error) { return []byte(t.encoded()), nil }

func (t Text) encoded() string {
	out := make([]byte, 0, len(t))
	for rest := string(t); rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		if r == utf8.RuneError {
			out = hex.AppendEncode(append(out, byteMark...), []byte{rest[0]})
			rest = rest[1:]
			continue
		}
		out = append(out, rest[:size]...)
		rest = rest[size:]
	}
	return string(out)
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Text) UnmarshalText(encoded []byte) error {
	parts := strings.Split(string(encoded), byteMark)
	for i, part := range parts[1:] {
		if raw, err := hex.DecodeString(part[:min(2, len(part))]); err == nil && len(raw) == 1 {
			parts[i+1] = string(raw) + part[2:]
		} else {
			parts[i+1] = byteMark + part
		}
	}
	*t = Text(strings.Join(parts, ""))
	return nil
}

// Shown is the text for a terminal: as it is when that is harmless and
// unambiguous, and otherwise quoted, with escapes.
func (t Text) Shown() string {
	text := string(t)
	plain := text != "" && text[0] != '"' && text == strings.TrimSpace(text) && utf8.ValidString(text) &&
		!strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) })
	if plain {
		return text
	}
	return strconv.Quote(text)
}

// TextMap is a map whose keys survive JSON too: encoding/json does not call
// MarshalText on a key that is a kind of string.
type TextMap map[Text]Text

// MarshalJSON implements json.Marshaler.
func (m TextMap) MarshalJSON() ([]byte, error) {
	encoded := make(map[string]Text, len(m))
	for key, value := range m {
		encoded[key.encoded()] = value
	}
	return json.Marshal(encoded)
}
