// Package fleet generates the cache benchmark's objects: many different
// workloads, each with replicas that differ as they do in a real cluster.
package fleet

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Namespaces is how many namespaces the workloads are spread over.
const Namespaces = 25

var words = strings.Fields(`account alert archive audit billing broker cart catalog checkout client config coupon
	customer delivery digest email event export feed fraud gateway geo graph identity image import index ingest inventory
	invoice ledger loyalty media metric mobile order partner payment policy price profile queue quota rating receipt refund
	report review route search session shipping stock stream supplier tax ticket token upload vendor video wallet worker`)

// dice is a seeded source of plausible values.
type dice struct{ *rand.Rand }

func roll(stream, n int) dice { return dice{rand.New(rand.NewPCG(uint64(stream), uint64(n)))} }

func (d dice) word() string { return words[d.IntN(len(words))] }

func (d dice) text(alphabet string, n int) string {
	b := make([]byte, n)
	for i := range b {
		b[i] = alphabet[d.IntN(len(alphabet))]
	}
	return string(b)
}

func (d dice) hex(n int) string    { return d.text("0123456789abcdef", n) }
func (d dice) suffix(n int) string { return d.text("bcdfghjklmnpqrstvwxz2456789", n) }

func (d dice) uid() types.UID {
	return types.UID(d.hex(8) + "-" + d.hex(4) + "-4" + d.hex(3) + "-a" + d.hex(3) + "-" + d.hex(12))
}

func (d dice) version() string { return fmt.Sprintf("%d.%d.%d", d.IntN(5), d.IntN(60), d.IntN(12)) }

func (d dice) time() metav1.Time {
	return metav1.NewTime(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(d.IntN(30*86400)) * time.Second))
}

func (d dice) resources() corev1.ResourceRequirements {
	memory := 64 * (1 + d.IntN(15))
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse(fmt.Sprintf("%dm", 25*(1+d.IntN(30)))),
			corev1.ResourceMemory: resource.MustParse(fmt.Sprintf("%dMi", memory)),
		},
		Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(fmt.Sprintf("%dMi", 2*memory))},
	}
}

func (d dice) env(n int) []corev1.EnvVar {
	env := make([]corev1.EnvVar, n)
	for i := range env {
		env[i].Name = strings.ToUpper(fmt.Sprintf("%s_%s_%d", d.word(), d.word(), i))
		switch d.IntN(5) {
		case 0:
			env[i].Value = fmt.Sprintf("https://%s.%s.svc:%d/%s", d.word(), d.word(), 8000+d.IntN(999), d.word())
		case 1:
			env[i].Value = d.hex(24)
		case 2:
			env[i].Value = fmt.Sprint(d.IntN(10000))
		case 3:
			env[i].Value = d.word()
		default:
			env[i].ValueFrom = &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: corev1.LocalObjectReference{Name: d.word() + "-" + d.suffix(6)}, Key: d.word(),
			}}
		}
	}
	return env
}

// Workload is one application.
type Workload struct {
	Namespace, Name string
	number          int
}

// Nth returns the same workload for the same n.
func Nth(n int) Workload {
	d := roll(1, n)
	return Workload{Namespace: Namespace(n), Name: fmt.Sprintf("%s-%s-%d", d.word(), d.word(), n), number: n}
}

// Namespace returns the namespace of the nth workload.
func Namespace(n int) string { return "team-" + words[n%Namespaces] }
