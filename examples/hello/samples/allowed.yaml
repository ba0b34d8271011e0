# Already meets every rule.
apiVersion: v1
kind: Pod
metadata:
  name: tidy
spec:
  containers:
    - name: app
      image: registry.example.com/shop/web:1.4.2
      securityContext:
        allowPrivilegeEscalation: false
