// Command ledger is the soak's user of the store. It admits a ConfigMap only once its
// name is on record under the account that it names, so an admitted one is an acknowledged write.
package main

import (
	"context"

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
	app.Main()
}
