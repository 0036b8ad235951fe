package backlog

import (
	"slices"
	"sort"
)

// A key's messages go in the order of their serials. From the top, a serial is
// 8 bits that fall with priority, a bit that is clear for lifo, and a number,
// which counts up, or for lifo down. Serials are a stored format.
const (
	numberBits = 55
	fifoBit    = 1 << numberBits
)

// lineOf is the part of a serial that its priority and order decide.
func lineOf(priority int, lifo bool) uint64 {
	line := uint64(255-priority) << (numberBits + 1)
	if !lifo {
		line |= fifoBit
	}
	return line
}

func isLIFO(serial uint64) bool { return serial&fifoBit == 0 }

func lineOfSerial(serial uint64) uint64 { return serial &^ (fifoBit - 1) }

// run is the serials from first up to, but without, end.
type run struct{ first, end uint64 }

// serials is a set, as sorted runs. Most keys have one run, whatever their backlog.
type serials []run

// search is the index of the first run that ends after serial.
func (s serials) search(serial uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].end > serial })
}

// ahead is how many of the total are lower than serial. It is exact for the
// first runs, and an estimate above that count for the rest.
func (s serials) ahead(serial uint64, total int) (n int, found bool) {
	const exactRuns = 64
	at := s.search(serial)
	if at == len(s) || serial < s[at].first {
		return 0, false
	}
	for _, r := range s[:min(at, exactRuns)] {
		n += int(r.end - r.first)
	}
	if at > exactRuns {
		n += (total - n) * (at - exactRuns) / (len(s) - exactRuns)
	}
	return n + int(serial-s[at].first), true
}

// nth is the serial with so many lower ones.
func (s serials) nth(n int) uint64 {
	for _, r := range s {
		if n < int(r.end-r.first) {
			return r.first + uint64(n)
		}
		n -= int(r.end - r.first)
	}
	return 0
}

// add reports false, and changes nothing, if any of r is there already.
func (s serials) add(r run) (serials, bool) {
	at := s.search(r.first)
	if at < len(s) && s[at].first < r.end {
		return s, false
	}
	joinsLower, joinsHigher := at > 0 && s[at-1].end == r.first, at < len(s) && s[at].first == r.end
	switch {
	case joinsLower && joinsHigher:
		s[at-1].end = s[at].end
		return slices.Delete(s, at, at+1), true
	case joinsLower:
		s[at-1].end = r.end
	case joinsHigher:
		s[at].first = r.first
	default:
		s = slices.Insert(s, at, r)
	}
	return s, true
}

// remove takes out whatever it has of r, and counts that.
func (s serials) remove(r run) (_ serials, removed int) {
	for at := s.search(r.first); r.first < r.end && at < len(s) && s[at].first < r.end; {
		old := s[at]
		removed += int(min(old.end, r.end) - max(old.first, r.first))
		switch below, above := old.first < r.first, old.end > r.end; {
		case below && above:
			s[at].end = r.first
			return slices.Insert(s, at+1, run{r.end, old.end}), removed
		case below:
			s[at].end = r.first
			at++
		case above:
			s[at].first = r.end
			return s, removed
		case at == 0:
			s = s[1:]
		default:
			s = slices.Delete(s, at, at+1)
		}
	}
	return s, removed
}

// next is the serial for a line's next message. It extends the line's last run
// if that began at or after the number since, and otherwise starts a run from
// fresh, a number above all that are in use.
func (s serials) next(line, since, fresh uint64) uint64 {
	if isLIFO(line) {
		if at := s.search(line); at < len(s) && lineOfSerial(s[at].first) == line && fifoBit-(s[at].end-1-line) >= since {
			return s[at].first - 1
		}
		return line + fifoBit - fresh
	}
	if at := s.search(line+fifoBit-1) - 1; at >= 0 && lineOfSerial(s[at].first) == line && s[at].first-line >= since {
		return s[at].end
	}
	return line + fresh
}
