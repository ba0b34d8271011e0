package controller

import (
	"errors"
	"io"
	"net/url"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestClusterTroubleIsStillKnownOnceItsMessageIsDropped(t *testing.T) {
	forbidden := func(why string) error {
		return apierrors.NewForbidden(schema.GroupResource{Resource: "secrets"}, "a", errors.New(why))
	}
	for err, want := range map[error]bool{
		apierrors.NewInternalError(errors.New("hunter2")):       true,
		apierrors.NewTooManyRequests("hunter2", 1):              true,
		forbidden(`User "app" cannot patch resource "secrets"`): true,
		&url.Error{Op: "Patch", Err: io.EOF}:                    true,
		forbidden("exceeded quota"):                             false,
		apierrors.NewBadRequest("hunter2"):                      false,
	} {
		explained := (&target{kind: &targetKind{name: "Secret"}, name: "a"}).explain(err)
		if isClusterTrouble(explained) != want || strings.Contains(explained.Error(), "hunter2") {
			t.Errorf("%v became %q, and trouble should be %t", err, explained, want)
		}
	}
}
