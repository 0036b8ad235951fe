package config

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// LargestMessage is the most bytes that any supported broker accepts in a body.
const LargestMessage = 512 << 20

// ParseSize reads a number of bytes, with a unit or without.
func ParseSize(text string) (int, error) {
	size, err := humanize.ParseBytes(text)
	// humanize drops commas, and would read 1,5MB as 15MB; it also takes 1.000 for 1.
	_, notBare := strconv.ParseFloat(text, 64)
	if err != nil || size > math.MaxInt || strings.Contains(text, ",") || notBare == nil && strings.Contains(text, ".") {
		return 0, errors.New("accepted: a whole number of bytes or a size such as 64KiB or 1.5MB, without commas")
	}
	return int(size), nil
}
