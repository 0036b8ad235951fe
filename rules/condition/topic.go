package condition

import "strings"

// topic is an AMQP topic pattern: * is one word, and # is any number.
type topic []string

// As in RabbitMQ, an empty pattern or key has no words, while "." has two.
func newTopic(pattern string) topic {
	if pattern == "" {
		return nil
	}
	return strings.Split(pattern, ".")
}

// matches takes time in proportion to words times pattern at worst: on a
// mismatch it goes back only to the latest #, and lets that take one more word.
func (t topic) matches(key string) bool {
	end := len(key) + 1
	if key == "" {
		end = 0
	}
	var next, at int
	hash, afterHash := -1, 0
	for at < end {
		word, _, _ := strings.Cut(key[at:], ".")
		switch {
		case next < len(t) && t[next] == "#":
			if next == len(t)-1 {
				return true
			}
			hash, afterHash = next, at
			next++
		case next < len(t) && (t[next] == "*" || t[next] == word):
			next, at = next+1, at+len(word)+1
		case hash >= 0:
			taken, _, _ := strings.Cut(key[afterHash:], ".")
			afterHash += len(taken) + 1
			next, at = hash+1, afterHash
		default:
			return false
		}
	}
	for next < len(t) && t[next] == "#" {
		next++
	}
	return next == len(t)
}
