apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rabbit-qps
spec:
  maxUnavailable: 1
  # With the broker away no instance is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: rabbit-qps
