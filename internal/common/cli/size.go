package cli

import (
	"math"
	"strconv"
	"strings"
)

// ParseSize reads a number of bytes, such as 500, 64k or 1.5M. The prefixes are
// powers of 1024 however they are spelled.
func ParseSize(text string) (size int64, ok bool) {
	number := strings.TrimSuffix(strings.ToLower(text), "b")
	unit := 1.0
	for i, prefix := range []string{"k", "m", "g", "t"} {
		if digits, found := strings.CutSuffix(strings.TrimSuffix(number, "i"), prefix); found {
			number, unit = digits, math.Pow(1024, float64(i+1))
			break
		}
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	n *= unit
	return int64(n), err == nil && n >= 0 && n < math.MaxInt64
}
