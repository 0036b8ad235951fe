# Prometheus alert rules for rabbit-qps. They take the labels job and namespace to name one
# installation, so scrape each vhost or --namespace as a job of its own.
groups:
  - name: rabbit-qps
    rules:
      - alert: RabbitQpsAbsent
        expr: absent(rabbit_qps_owner)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No instance of rabbit-qps is being scraped.
          description: Check that one is running with --listen. Until one runs, messages collect in the ingress queue.

      - alert: RabbitQpsNoOwner
        expr: max by (job, namespace) (rabbit_qps_owner) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No instance is releasing messages.
          description: Read the instances' logs. A new owner needs both the broker and its management API.

      - alert: RabbitQpsDisconnected
        expr: rabbit_qps_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An instance cannot connect to the broker.
          description: Its log gives the cause. It cannot take over while this lasts.

      - alert: RabbitQpsBrokerBlocked
        expr: max by (job, namespace) (rabbit_qps_blocked) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A memory or disk alarm on the broker stops all releases.
          description: Run rabbitmq-diagnostics alarms, and free what it names. Releases then go on by themselves.

      - alert: RabbitQpsProblem
        expr: max by (job, namespace, kind) (rabbit_qps_problems) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A problem of the kind {{ $labels.kind }} needs an operator.
          description: Run rabbit-qps status for the problem and the command that mends it. A standby's own problems are in its log and on its dashboard.

      - alert: RabbitQpsOwnerFlapping
        expr: sum by (job, namespace) (increase(rabbit_qps_takeovers_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Ownership keeps changing.
          description: Look for "connection lost" in the logs, and for processor throttling of the instances.

      - alert: RabbitQpsDeadLetters
        expr: max by (job, namespace) (rabbit_qps_dead_messages) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some messages could not be delivered.
          description: Run rabbit-qps dead list for the reasons. Mend the cause, then run dead replay or dead purge.

      - alert: RabbitQpsDestinationFull
        expr: sum by (job, namespace) (rate(rabbit_qps_messages_refused_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A full destination keeps refusing messages.
          description: rabbit-qps status names it. Check that its workers are running. The messages are kept.

      - alert: RabbitQpsIngressBehind
        expr: max by (job, namespace) (rabbit_qps_unread_messages) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Messages arrive faster than they are read, so every key is late.
          description: Check the processor use of the broker and the owner, and that the management API is up.

      # Raise the threshold if some of your limits are meant to keep messages for longer.
      - alert: RabbitQpsLongWait
        expr: max by (job, namespace) (rabbit_qps_oldest_wait_seconds) > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A message has waited for over an hour.
          description: rabbit-qps status shows which key and why. Look for a forgotten pause or a limit that is too low.
