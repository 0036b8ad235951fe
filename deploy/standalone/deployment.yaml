# An owner and a standby for the RabbitmqCluster named "rabbitmq" in the same namespace.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rabbit-qps
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: rabbit-qps
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rabbit-qps
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rabbit-qps
      containers:
        - name: rabbit-qps
          image: rabbit-qps
          args: [start]
          env:
            - name: RABBIT_CONN_STRING
              value: amqp://rabbitmq:5672/
            - name: QPS_USERNAME_FILE
              value: /etc/rabbit-qps/user/username
            - name: QPS_PASSWORD_FILE
              value: /etc/rabbit-qps/user/password
            - name: QPS_LISTEN
              value: ":8080"
          ports:
            - name: qps
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: qps
            timeoutSeconds: 5
          # A standby is ready too, so a rolling update goes through.
          readinessProbe:
            httpGet:
              path: /readyz
              port: qps
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 320Mi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: user
              mountPath: /etc/rabbit-qps/user
              readOnly: true
      volumes:
        - name: user
          secret:
            secretName: rabbitmq-default-user
            items:
              - {key: username, path: username}
              - {key: password, path: password}
