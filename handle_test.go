package pintle_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/pintletest"
)

// inHandler calls f with a handler's context, in a cluster that holds only objects.
func inHandler(t *testing.T, app *pintle.App, f func(context.Context), objects ...pintletest.Object) {
	t.Helper()
	pintle.When[corev1.Service](app.Capability("caller")).On(pintle.Create).Validate("call", func(ctx context.Context, _ *pintle.Request[corev1.Service]) error {
		f(ctx)
		return nil
	})
	if r := pintletest.Admit(t, app, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "s"}}, pintletest.With(objects...)); !r.Matched || !r.Allowed {
		t.Fatalf("the handler did not finish: %+v", r)
	}
}

func TestAHandleTakesItsCapabilitysScopeUnlessItHasItsOwn(t *testing.T) {
	app := pintle.New("app")
	c := app.Capability("wide", pintle.AllNamespaces())
	wide, narrow := pintle.Reads[corev1.ConfigMap](c), pintle.Reads[corev1.ConfigMap](c, pintle.Namespaces("shop"))
	inHandler(t, app, func(ctx context.Context) {
		if _, err := wide.Get(ctx, "blog", "m"); err != nil {
			t.Errorf("with the capability's scope: %v", err)
		}
		if _, err := narrow.Get(ctx, "blog", "m"); !errors.Is(err, pintle.ErrOutOfScope) {
			t.Errorf("with its own scope: got %v, want ErrOutOfScope", err)
		}
	}, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "blog", Name: "m"}})

	both := pintle.New("app")
	both.Capability("both", pintle.AllNamespaces(), pintle.Namespaces("shop"))
	if err := mistakesOf(both); err == nil || !strings.Contains(err.Error(), "only one of") {
		t.Errorf("got %v, want the two scopes refused", err)
	}
}

func TestControlledByStaysInTheOwnersNamespace(t *testing.T) {
	child := func(namespace, name string, owner types.UID, controller bool) pintletest.Object {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, OwnerReferences: []metav1.OwnerReference{{UID: owner, Controller: &controller}}}}
	}
	app := pintle.New("app")
	maps := pintle.Reads[corev1.ConfigMap](app.Capability("c"), pintle.AllNamespaces())
	inHandler(t, app, func(ctx context.Context) {
		for _, tc := range []struct {
			owner metav1.ObjectMeta
			want  []string
		}{
			{metav1.ObjectMeta{Namespace: "shop", UID: "1"}, []string{"ours"}},
			{metav1.ObjectMeta{UID: "1"}, []string{"elsewhere", "ours"}},
			{metav1.ObjectMeta{Namespace: "shop"}, nil},
		} {
			found, err := maps.ControlledBy(ctx, &tc.owner)
			var names []string
			for _, m := range found {
				names = append(names, m.Name)
			}
			if err != nil || !slices.Equal(names, tc.want) {
				t.Errorf("of the owner %q in %q: got %v and %v, want %v", tc.owner.UID, tc.owner.Namespace, names, err, tc.want)
			}
		}
	}, child("shop", "ours", "1", true), child("blog", "elsewhere", "1", true), child("shop", "only-owned", "1", false), child("shop", "theirs", "2", true))
}

func TestAnAuthorizerNeedsAClusterAndKeepsToItsScope(t *testing.T) {
	app := pintle.New("app")
	rights := pintle.NewAuthorizer(app.Capability("c", pintle.Namespaces("shop")))
	inHandler(t, app, func(ctx context.Context) {
		for namespace, want := range map[string]error{"shop": pintle.ErrNoCluster, "blog": pintle.ErrOutOfScope, "": pintle.ErrOutOfScope} {
			if allowed, err := rights.Allows(ctx, authenticationv1.UserInfo{Username: "u"}, authorizationv1.ResourceAttributes{Namespace: namespace}); allowed || !errors.Is(err, want) {
				t.Errorf("in %q: got %t and %v, want %v", namespace, allowed, err, want)
			}
		}
	})
}
