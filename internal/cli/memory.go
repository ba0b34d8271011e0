package cli

import (
	"fmt"
	"os"
	"runtime/debug"

	"k8s.io/apimachinery/pkg/api/resource"
)

// stayUnder tells the collector of the container's memory limit. Without that, it lets
// garbage grow to the size of the live heap, and a burst of large reviews gets the Pod killed.
func stayUnder(limit string) error {
	if limit == "" {
		return nil
	}
	quantity, err := resource.ParseQuantity(limit)
	if err != nil || quantity.CmpInt64(1<<20) < 0 {
		return fmt.Errorf("--memory-limit must be a quantity such as 512Mi, not %q", limit)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		// The rest is for the program's own pages, and for what is allocated while the collector runs.
		debug.SetMemoryLimit(quantity.Value() / 4 * 3)
	}
	return nil
}
