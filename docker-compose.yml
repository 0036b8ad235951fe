# A broker and rabbit-qps for trying things out; the ports are open on loopback only.
#   docker compose up -d
#   docker compose run --rm demo

x-rabbit-qps: &rabbit-qps
  build: .
  read_only: true
  cap_drop: [ALL]

x-broker: &broker
  RABBIT_CONN_STRING: amqp://qps:qps@rabbitmq:5672/
  MANAGEMENT_CONN_STRING: http://qps:qps@rabbitmq:15672/

services:
  rabbitmq:
    image: rabbitmq:4.2-management
    # The node's data is filed under its host name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: qps
      RABBITMQ_DEFAULT_PASS: qps
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      # As root, an early check could create an Erlang cookie that the broker cannot read.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 5s
      timeout: 20s
      retries: 24

  rabbit-qps:
    <<: *rabbit-qps
    command: [start]
    restart: unless-stopped
    environment:
      <<: *broker
      QPS_LISTEN: :8080
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      test: [CMD, /rabbit-qps, health]
      interval: 5s
    depends_on:
      rabbitmq:
        condition: service_healthy

  demo:
    <<: *rabbit-qps
    profiles: [demo]
    command: [demo, qps]
    environment: *broker
    depends_on:
      rabbit-qps:
        condition: service_healthy

volumes:
  rabbitmq:
