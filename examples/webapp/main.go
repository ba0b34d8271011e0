// Command webapp is an operator: each WebApp gets a ConfigMap, a Deployment and a Service.
//
//	go run ./examples/webapp dev --apply examples/webapp/samples
package main

import (
	"context"
	"errors"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/pintle-dev/pintle"
)

// WebApp is a web server with one page.
type WebApp struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec struct {
		Image    string `json:"image" crd:"required,column" doc:"The server's image. It listens on port 8080."`
		Replicas *int32 `json:"replicas,omitempty" crd:"min=0,max=10" default:"1"`
		Page     string `json:"page,omitempty" doc:"The text of /srv/index.html."`
		Secret   string `json:"secret,omitempty" doc:"A Secret whose keys become the server's environment."`
	} `json:"spec" crd:"required"`
	Status struct {
		ReadyReplicas int32 `json:"readyReplicas,omitempty" crd:"column"`
	} `json:"status,omitzero"`
}

func main() { newApp().Main() }

func newApp() *pintle.App {
	app := pintle.New("webapp")
	c := app.Capability("webapps", pintle.Namespaces("shop", "blog"))
	pintle.Define[WebApp](c, pintle.Resource{Group: "example.com", Version: "v1", Kind: "WebApp", Plural: "webapps"}, pintle.ShortNames("wa"))
	secrets := pintle.Reads[corev1.Secret](c, pintle.Lazy())
	configMaps := pintle.Owns[corev1.ConfigMap](c)
	deployments := pintle.Owns[appsv1.Deployment](c)
	services := pintle.Owns[corev1.Service](c)

	pintle.When[WebApp](c).On(pintle.Create, pintle.Update).Validate("pinned-image", func(_ context.Context, r *pintle.Request[WebApp]) error {
		if strings.HasSuffix(r.Object.Spec.Image, ":latest") {
			return pintle.Deny("needs a tag other than latest").Field("spec.image")
		}
		return nil
	})

	pintle.When[WebApp](c).Reconcile("web", func(ctx context.Context, r *pintle.Run[WebApp]) error {
		web := r.Object
		var secret *corev1.Secret
		if web.Spec.Secret != "" {
			var err error
			if secret, err = secrets.Get(ctx, web.Namespace, web.Spec.Secret); errors.Is(err, pintle.ErrNotFound) {
				return pintle.Wait("SecretMissing", "secret %q does not exist", web.Spec.Secret) // runs again when it appears
			} else if err != nil {
				return err
			}
		}
		page := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: web.Name}, Data: map[string]string{"index.html": web.Spec.Page}}
		if _, err := configMaps.Apply(ctx, r, page); err != nil {
			return err
		}
		if _, err := services.Apply(ctx, r, serviceFor(web)); err != nil {
			return err
		}
		deployment, err := deployments.Apply(ctx, r, deploymentFor(web, secret))
		if err != nil {
			return err
		}
		web.Status.ReadyReplicas = deployment.Status.ReadyReplicas
		return nil
	})
	return app
}

func labelsFor(web *WebApp) map[string]string {
	return map[string]string{"example.com/webapp": web.Name}
}

func serviceFor(web *WebApp) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: web.Name},
		Spec:       corev1.ServiceSpec{Selector: labelsFor(web), Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}}},
	}
}

func deploymentFor(web *WebApp, secret *corev1.Secret) *appsv1.Deployment {
	server := corev1.Container{Name: "server", Image: web.Spec.Image, VolumeMounts: []corev1.VolumeMount{{Name: "page", MountPath: "/srv"}}}
	pod := metav1.ObjectMeta{Labels: labelsFor(web)}
	if secret != nil {
		server.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: secret.Name}}}}
		pod.Annotations = map[string]string{"example.com/secret-version": secret.ResourceVersion} // a new one restarts the Pods
	}
	page := corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: web.Name}}}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: web.Name},
		Spec: appsv1.DeploymentSpec{
			Replicas: web.Spec.Replicas,
			Selector: &metav1.LabelSelector{MatchLabels: labelsFor(web)},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: pod,
				Spec:       corev1.PodSpec{Containers: []corev1.Container{server}, Volumes: []corev1.Volume{{Name: "page", VolumeSource: page}}},
			},
		},
	}
}
