package cli

import (
	"runtime/debug"
	"testing"
)

func TestTheCollectorLearnsOfTheMemoryLimit(t *testing.T) {
	const untouched = 1 << 40
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(untouched))
	for _, c := range []struct {
		limit, variable string
		want            int64
		refused         bool
	}{
		{"", "", untouched, false},
		{"512Mi", "", 384 << 20, false},
		{"256000000", "", 192_000_000, false},
		{"512Mi", "off", untouched, false},
		{"512", "", untouched, true},
		{"512MB", "", untouched, true},
	} {
		t.Setenv("GOMEMLIMIT", c.variable)
		err := stayUnder(c.limit)
		if got := debug.SetMemoryLimit(untouched); got != c.want || (err != nil) != c.refused {
			t.Errorf("%+v: got %d and %v", c, got, err)
		}
	}
}
