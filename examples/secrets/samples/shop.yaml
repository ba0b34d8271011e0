apiVersion: external-secrets.io/v1
kind: SecretStore
metadata: {name: demo, namespace: shop}
spec:
  provider:
    fake:
      data:
        - key: database
          value: '{"user": "shop", "password": "example-only", "host": "db.shop"}'
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: database, namespace: shop}
spec:
  secretStoreRef: {name: demo}
  dataFrom:
    - extract: {key: database}
  target:
    template:
      data:
        url: "postgres://{{ .user }}:{{ .password | urlquery }}@{{ .host }}/orders"
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: settings, namespace: shop}
spec:
  secretStoreRef: {name: demo}
  data:
    - secretKey: host
      remoteRef: {key: database, property: host}
  target:
    manifest: {apiVersion: v1, kind: ConfigMap}
---
apiVersion: generators.external-secrets.io/v1alpha1
kind: Password
metadata: {name: session-key, namespace: shop}
spec: {length: 32}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: session-key, namespace: shop}
spec:
  refreshPolicy: CreatedOnce
  dataFrom:
    - sourceRef:
        generatorRef: {kind: Password, name: session-key}
