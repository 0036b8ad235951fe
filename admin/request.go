package admin

import (
	"fmt"
	"slices"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// Check says what is wrong with a request, as an ErrInvalid.
func (r Request) Check(verb Verb) error {
	if fault := r.fault(verb); fault != "" {
		return fmt.Errorf("%w: %s", ErrInvalid, fault)
	}
	return nil
}

func (r Request) fault(verb Verb) string {
	keyOptional := verb == VerbStatus || verb == VerbPeek && r.Sent
	switch {
	case !slices.Contains(Verbs, verb):
		return "there is no command " + Text(verb).Shown()
	case r.Key == "" && !keyOptional:
		return string(verb) + " needs a key"
	case max(len(r.Key), len(r.Filter)) > header.MaxKeyBytes:
		return fmt.Sprintf("a key has at most %d bytes", header.MaxKeyBytes)
	case r.Limit < 0:
		return "the limit cannot be negative"
	case r.For < 0 || r.For > header.Year:
		return "a pause lasts at most a year, or until resume"
	case r.Burst != 0 && r.Rate == "":
		return "a burst needs a rate"
	case r.Burst != 0 && !(r.Burst >= 1 && r.Burst <= header.MaxTokens):
		return "a burst is a number of tokens from 1 to 1e12"
	case r.Rate != "":
		if _, err := header.ParseRate(r.Rate); err != nil {
			return fmt.Sprintf("the rate is %s: %v; use one such as 100/s, 600/min or 5/10s", Text(r.Rate).Shown(), err)
		}
	}
	return ""
}
