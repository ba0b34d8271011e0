apiVersion: example.com/v1
kind: WebApp
metadata:
  name: storefront
  namespace: shop
spec:
  image: registry.example.com/static-server:2.1
  replicas: 2
  page: <h1>Welcome</h1>
---
# Waits until this is run: kubectl -n blog create secret generic journal --from-literal=TOKEN=example
apiVersion: example.com/v1
kind: WebApp
metadata:
  name: journal
  namespace: blog
spec:
  image: registry.example.com/static-server:2.1
  secret: journal
