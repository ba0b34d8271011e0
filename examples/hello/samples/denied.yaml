# Breaks two rules, and is told about both.
apiVersion: v1
kind: Pod
metadata:
  name: risky
spec:
  hostNetwork: true
  containers:
    - name: app
      image: registry.example.com/shop/web:latest
