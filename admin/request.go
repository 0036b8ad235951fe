package admin

import (
	"fmt"
	"slices"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// Check says what is wrong with a request, as an ErrInvalid.
func (r Request) Check(verb Verb) error {
	if problem := r.problem(verb); problem != "" {
		return fmt.Errorf("%w: %s", ErrInvalid, problem)
	}
	return nil
}

func (r Request) problem(verb Verb) string {
	keyOptional := verb == VerbStatus || verb == VerbPeek && r.Sent
	switch {
	case !slices.Contains(Verbs, verb):
		return "there is no command " + Text(verb).Shown()
	case r.Key == "" && !keyOptional:
		return string(verb) + " needs a key"
	case max(len(r.Key), len(r.Filter)) > qps.MaxKeyBytes:
		return fmt.Sprintf("a key has at most %d bytes", qps.MaxKeyBytes)
	case r.Limit < 0:
		return "the limit cannot be negative"
	case r.For < 0 || r.For > qps.Year:
		return "a pause lasts at most a year, or until resume"
	case r.Burst != 0 && r.Rate == "":
		return "a burst needs a rate"
	case r.Burst != 0 && !(r.Burst >= 1 && r.Burst <= qps.MaxTokens):
		return "a burst is a number of tokens from 1 to 1e12"
	case r.Rate != "":
		if _, err := qps.ParseRate(r.Rate); err != nil {
			return fmt.Sprintf("the rate is %s: %v; use one such as 100/s, 600/min or 5/10s", Text(r.Rate).Shown(), err)
		}
	}
	return ""
}
