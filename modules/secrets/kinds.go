package secrets

import (
	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
)

func registerKinds(c *pintle.Capability) {
	const ready = `.status.conditions[?(@.type=="Ready")]`
	status, isReady := pintle.Column("Status", ready+".reason"), pintle.Column("Ready", ready+".status")
	capabilities, lastSync := pintle.Column("Capabilities", ".status.capabilities"), pintle.Column("Last Sync", ".status.refreshTime")
	crd := func(short string, columns ...pintle.DefineOption) pintle.Fallback {
		return pintle.FallbackCRD(append(columns, pintle.ShortNames(short), pintle.Categories("external-secrets"))...)
	}
	register[api.ExternalSecret](c, "ExternalSecret", crd("es",
		pintle.Column("StoreType", ".spec.secretStoreRef.kind"), pintle.Column("Store", ".spec.secretStoreRef.name"),
		pintle.Column("Refresh Interval", ".spec.refreshInterval"), status, isReady, lastSync).AlsoServing(api.OldVersion))
	register[api.SecretStore](c, api.KindStore, crd("ss", status, capabilities, isReady).AlsoServing(api.OldVersion))
	register[api.ClusterSecretStore](c, api.KindClusterStore, crd("css", status, capabilities, isReady).AlsoServing(api.OldVersion))
	register[api.ClusterExternalSecret](c, "ClusterExternalSecret", crd("ces",
		pintle.Column("Store", ".spec.externalSecretSpec.secretStoreRef.name"), isReady).AlsoServing(api.OldVersion))
	register[api.PushSecret](c, "PushSecret", crd("ps", status, lastSync))

	generator := pintle.FallbackCRD(pintle.Categories("external-secrets", "external-secrets-generators"))
	register[api.Password](c, "Password", generator)
	register[api.UUID](c, "UUID", generator)
	register[api.SSHKey](c, "SSHKey", generator)
	register[api.VaultDynamicSecret](c, "VaultDynamicSecret", generator)
}

func register[T api.Kind](c *pintle.Capability, kind string, crd pintle.Fallback) {
	r := api.ResourceOf(kind)
	pintle.Register[T](c, pintle.Resource{
		Group: r.Group, Version: r.Version, Kind: kind, Plural: r.Resource, ClusterScoped: api.IsClusterScoped(kind),
	}, crd)
}
