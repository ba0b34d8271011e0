// Command pintle serves the policy as an ordinary Pintle app. OTHER_RULES adds that many rules on other kinds.
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/bench/admission/policy"
)

func main() {
	app := pintle.New("bench")
	c := app.Capability("policy")

	others, _ := strconv.Atoi(os.Getenv("OTHER_RULES"))
	for n := range others {
		kind := pintle.Resource{Group: "example.com", Version: "v1", Kind: fmt.Sprint("Other", n), Plural: fmt.Sprintf("other%ds", n)}
		trigger := pintle.When[unstructured.Unstructured](c, kind).On(pintle.Create)
		add := trigger.Validate
		if n%2 == 0 {
			add = trigger.Mutate
		}
		add(fmt.Sprint("other-", n), func(context.Context, *pintle.Request[unstructured.Unstructured]) error {
			return pintle.Deny("this rule is for another kind")
		})
	}

	pintle.When[corev1.Pod](c).On(pintle.Create).
		Mutate("defaults", func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
			policy.Mutate(r.Object)
			return nil
		}).
		Validate("checks", func(_ context.Context, r *pintle.Request[corev1.Pod]) error {
			if objection := policy.Objection(r.Object); objection != "" {
				return pintle.Deny("%s", objection)
			}
			return nil
		})

	app.Main()
}
