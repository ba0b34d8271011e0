# Ordinary cert-manager manifests. e2e/certsdemo fills in the four values that start with a dollar sign.
apiVersion: v1
kind: Secret
metadata: {name: tsig, namespace: default}
stringData:
  key: "$TSIG_KEY"
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: pebble, namespace: default}
spec:
  acme:
    server: "$DIRECTORY"
    caBundle: "$CA_BUNDLE"
    privateKeySecretRef: {name: acme-account}
    solvers:
      - dns01:
          rfc2136:
            nameserver: "$NAMESERVER"
            tsigKeyName: sha256
            tsigAlgorithm: HMACSHA256
            tsigSecretSecretRef: {name: tsig, key: key}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: shop, namespace: default}
spec:
  secretName: shop-tls
  dnsNames: [shop.test, "*.shop.test"]
  issuerRef: {name: pebble}
