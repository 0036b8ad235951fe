# The dashboard. Either instance shows the owner's view.
apiVersion: v1
kind: Service
metadata:
  name: rabbit-qps
spec:
  selector:
    app.kubernetes.io/name: rabbit-qps
  # A login is known only to the instance that took it.
  sessionAffinity: ClientIP
  ports:
    - name: http
      port: 8080
      targetPort: qps
