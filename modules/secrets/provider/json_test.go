package provider

import (
	"fmt"
	"strings"
	"testing"
)

func TestProperties(t *testing.T) {
	secret := JSON(`{"a.b":"literal","a":{"b":"path","c":[1,{"d":true}]},"big":12345678901234567890,"none":null}`)
	for property, want := range map[string]string{
		"a.b": "literal", "a.c.1.d": "true", "a.c.#": "2", "big": "12345678901234567890", "none": "",
		"absent": ErrNoProperty.Error(), strings.Repeat("[@this,@this].", 40) + "0": "a property may have at most",
	} {
		got, err := secret.Value(property)
		if err == nil && string(got) != want || err != nil && (want == "" || !strings.HasPrefix(err.Error(), want)) {
			t.Errorf("%s: got %q, %v", property, got, err)
		}
	}
	if got, err := secret.Map("a"); fmt.Sprintf("%s", got) != `map[b:path c:[1,{"d":true}]]` {
		t.Errorf("got %s, %v", got, err)
	}
}
