package secrets_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

func awsAt(t *testing.T, p provider.Provider, service string) provider.Client {
	return open(t, p, credentials("dummy"), `{"service":%q,"region":"eu-west-1",%s}`, service, awsKeys)
}

func parameterEncodings(t *testing.T, p provider.Provider) {
	writer := awsAt(t, p, "ParameterStore").(provider.Writer)
	whole := func(options string) provider.Item {
		return provider.Item{Value: []byte(`{"k":"a&b"}`), Whole: map[string][]byte{"k": []byte("a&b")}, Options: []byte(options)}
	}
	property := provider.Item{Property: "p", Value: []byte("raw")}
	for i, c := range []struct {
		before        string
		item          provider.Item
		after, refuse string
	}{
		{"", whole(""), `{"k":"YSZi"}`, ""},
		{`{"k":"b2xk"}`, whole(""), `{"k":"YSZi"}`, ""},
		{"", provider.Item{Whole: map[string][]byte{"k": {0xff}}}, `{"k":"/w=="}`, ""},
		{"", whole(`{"encodeAsDecoded":true}`), `{"k":"a&b"}`, ""},
		{"", property, "raw", ""},
		{"plain", property, "raw", ""},
		{`{"other":"1"}`, property, "raw", ""},
		{"plain", provider.Item{Property: "p", Value: []byte("raw"), KeepExisting: true}, "plain", "exists already"},
		// These are the forms that Pintle's first release pushed.
		{`{"k":"a\u0026b"}`, whole(""), `{"k":"a\u0026b"}`, "set encodeAsDecoded"},
		{`{"k":"a\u0026b"}`, whole(`{"encodeAsDecoded":false}`), `{"k":"YSZi"}`, ""},
		{`{"p":"raw","q":"2"}`, property, `{"p":"raw","q":"2"}`, "take the property out"},
	} {
		c.item.Key = fmt.Sprint("/encodings/", i)
		if c.before != "" {
			must(t, writer.Write(t.Context(), provider.Item{Key: c.item.Key, Value: []byte(c.before)}))
		}
		err := writer.Write(t.Context(), c.item)
		got := gjson.Get(callMoto(t, "ssm", "AmazonSSM.GetParameter", `{"Name":"`+c.item.Key+`"}`), "Parameter.Value").Str
		if got != c.after || (err == nil) != (c.refuse == "") || !strings.Contains(fmt.Sprint(err), c.refuse) {
			t.Errorf("over %s: got %s, %v; want %s", c.before, got, err, c.after)
		}
	}
}

func managerPushes(t *testing.T, p provider.Provider) {
	client := awsAt(t, p, "SecretsManager")
	writer := client.(provider.Writer)
	call := func(operation, fields string) string {
		return callMoto(t, "secretsmanager", "secretsmanager."+operation, `{"SecretId":"pushes"`+fields+`}`)
	}
	options := []byte(`{"secretPushFormat":"string","kmsKeyId":"alias/mine"}`)
	for _, pair := range [][2]string{{"", `{"z": 1.50}`}, {"db.pass", "a&b"}, {"a", "1"}} {
		must(t, writer.Write(t.Context(), provider.Item{Key: "pushes", Property: pair[0], Value: []byte(pair[1]), Options: options}))
	}
	if got := gjson.Get(call("GetSecretValue", ""), "SecretString").Str; got != `{"z": 1.50,"db":{"pass":"a&b"},"a":"1"}` {
		t.Errorf("it holds %s", got)
	}
	described := gjson.Get(call("DescribeSecret", ""), "[KmsKeyId,Description]").Raw
	if described != `["alias/mine","secret 'managed-by:external-secrets'"]` {
		t.Errorf("it is described as %s", described)
	}
	err := writer.Write(t.Context(), provider.Item{Key: "pushes", Property: "new", Value: []byte("1"), KeepExisting: true})
	if !errors.Is(err, provider.ErrExists) {
		t.Errorf("under IfNotExists: got %v", err)
	}

	call("ReplicateSecretToRegions", `,"AddReplicaRegions":[{"Region":"eu-west-2"}]`)
	must(t, writer.Remove(t.Context(), provider.Item{Key: "pushes"}))
	about := gjson.Parse(call("DescribeSecret", ""))
	if !about.Get("DeletedDate").Exists() || len(about.Get("ReplicationStatus").Array()) > 0 {
		t.Errorf("after its removal it is %s", about.Raw)
	}
	for want, ref := range map[string]provider.Ref{
		"scheduled for deletion": {Key: "pushes"}, "has no metadata": {Key: "absent", Metadata: true},
	} {
		if _, err := client.Read(t.Context(), ref); errors.Is(err, provider.ErrNotFound) || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v: got %v", ref, err)
		}
	}
}
