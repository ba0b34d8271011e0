# Gets allowPrivilegeEscalation: false.
apiVersion: v1
kind: Pod
metadata:
  name: plain
spec:
  containers:
    - name: app
      image: registry.example.com/shop/web:1.4.2
