# The first is allowed. The second asks for the same host from another namespace.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
  namespace: shop
spec:
  rules:
    - host: shop.example.com
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: copycat
  namespace: blog
spec:
  rules:
    - host: shop.example.com
