# A three-node broker with rabbit-qps in each pod. One instance is the owner and two stand by.
apiVersion: rabbitmq.com/v1beta1
kind: RabbitmqCluster
metadata:
  name: rabbitmq
spec:
  replicas: 3
  rabbitmq:
    # The first sidecar may declare its queues before the other nodes have joined. This gives them their replicas later.
    additionalConfig: |
      quorum_queue.continuous_membership_reconciliation.enabled = true
      quorum_queue.continuous_membership_reconciliation.target_group_size = 3
  override:
    statefulSet:
      spec:
        template:
          spec:
            containers:
              # Named so that it stays first, where kubectl exec and kubectl logs look.
              - name: rabbitmq
              - name: rabbit-qps
                image: rabbit-qps
                # Unlike start, it stays up after a fault, so the broker stays in its Service.
                args: [sidecar]
                env:
                  - name: RABBIT_CONN_STRING
                    value: amqp://localhost:5672/
                  - name: QPS_USERNAME_FILE
                    value: /etc/rabbit-qps/user/username
                  - name: QPS_PASSWORD_FILE
                    value: /etc/rabbit-qps/user/password
                  # "auto" would pick classic on a node that is still alone.
                  - name: QPS_QUEUE_TYPE
                    value: quorum
                  - name: QPS_LISTEN
                    value: ":8080"
                ports:
                  - name: qps
                    containerPort: 8080
                # No probes: a container that is unready or restarting takes the broker out of its Service.
                resources:
                  requests:
                    cpu: 250m
                    memory: 256Mi
                  limits:
                    memory: 320Mi
                # The operator's pods run as user 999, with the default seccomp profile.
                securityContext:
                  runAsNonRoot: true
                  readOnlyRootFilesystem: true
                  allowPrivilegeEscalation: false
                  capabilities:
                    drop: [ALL]
                volumeMounts:
                  - name: rabbit-qps-user
                    mountPath: /etc/rabbit-qps/user
                    readOnly: true
            volumes:
              - name: rabbit-qps-user
                secret:
                  # The cluster's name, then -default-user.
                  secretName: rabbitmq-default-user
                  # Or a wrong name here would keep the whole pod from starting.
                  optional: true
                  items:
                    - {key: username, path: username}
                    - {key: password, path: password}
