package condition

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
)

// order is how two values compare: one of these bits, or none if they cannot be compared.
type order uint8

const (
	less order = 1 << iota
	same
	more
	// differs is for values that are unequal but have no order.
	differs
)

func orderOf(c int) order { return less << (c + 1) }

func sameIf(equal bool) order {
	if equal {
		return same
	}
	return differs
}

// compare orders two values. Two texts are equal only letter for letter, but
// where sorting is asked for and both are numbers as text, they sort as numbers.
func compare(a, b *value, sorting bool) order {
	if a.kind == missing || b.kind == missing {
		return 0
	}
	as := max(a.kind, b.kind)
	switch {
	case a.stated == b.stated:
		if as == text && sorting && !a.stated {
			if o := compareNumbers(a, b); o != 0 {
				return o
			}
		}
	case a.stated && a.kind == text, b.stated && b.kind == text:
		as = text
	}
	switch as {
	case text:
		return compareAs(a, b, (*value).asText, strings.Compare)
	case number:
		return compareNumbers(a, b)
	case duration:
		return compareAs(a, b, (*value).asDuration, cmp.Compare)
	case instant:
		return compareAs(a, b, (*value).asTime, time.Time.Compare)
	case flag:
		x, okX := a.asFlag()
		if y, okY := b.asFlag(); okX && okY {
			return sameIf(x == y)
		}
	default:
		if a.kind == b.kind {
			return sameIf(sameContents(a, b))
		}
	}
	return 0
}

func compareAs[T any](a, b *value, as func(*value) (T, bool), by func(T, T) int) order {
	x, okX := as(a)
	if y, okY := as(b); okX && okY {
		return orderOf(by(x, y))
	}
	return 0
}

func compareNumbers(a, b *value) order {
	x, okX := a.asNumber()
	y, okY := b.asNumber()
	if !okX || !okY {
		return 0
	}
	if x == y && math.Abs(x) >= exactUpTo {
		return cmp.Or(compareAs(a, b, (*value).asWhole, cmp.Compare), same)
	}
	return orderOf(cmp.Compare(x, y))
}

func sameContents(a, b *value) bool {
	if a.kind == table {
		return reflect.DeepEqual(a.plain(), b.plain())
	}
	return slices.EqualFunc(a.items, b.items, func(x, y value) bool { return compare(&x, &y, false) == same })
}
