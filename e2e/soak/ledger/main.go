// Command ledger is the soak's user of the store. It admits a ConfigMap only once its
// name is on record under the account that it names, so an admitted one is an acknowledged write.
package main

import (
	"context"
	"runtime"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/pintle-dev/pintle"
)

func main() {
	app := pintle.New("ledger")
	c := app.Capability("books", pintle.Namespaces("ledger"))
	accounts := pintle.NewStore[[]string](c, "accounts")
	pintle.When[corev1.ConfigMap](c).WithLabel("account").On(pintle.Create).
		Validate("record", func(ctx context.Context, r *pintle.Request[corev1.ConfigMap]) error {
			_, err := accounts.Update(ctx, r.Object.Labels["account"], func(entries *[]string) error {
				*entries = append(*entries, r.Object.Name)
				return nil
			})
			return err
		})
	// The soak's own test asks for a leak, to see that it is found.
	pintle.When[corev1.ConfigMap](c).WithLabel("leak").On(pintle.Create).
		Validate("leak", func(context.Context, *pintle.Request[corev1.ConfigMap]) error {
			for range 64 {
				go func(held []byte) {
					time.Sleep(time.Hour)
					runtime.KeepAlive(held)
				}(make([]byte, 128<<10))
			}
			return nil
		})
	app.Main()
}
