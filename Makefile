VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
BUILD := CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=$(VERSION)"
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64

.PHONY: build test-tools test test-faults lint demo demo-live bench dist

build:
	$(BUILD) -o rabbit-qps .

# gcc is for the race detector. Without apt, install the like yourself.
TEST_PACKAGES = gcc libc6-dev python3-pika python3-celery amqp-tools chromium haproxy nginx $(shell command -v promtool >/dev/null || echo prometheus)
test-tools:
	@if command -v apt-get >/dev/null; then scripts/apt-install.sh $(TEST_PACKAGES); fi

# One package at a time, so that nothing else loads the machine while the integration tests judge timing.
test: test-tools
	go test -race -count=1 -p 1 -timeout 20m ./...

test-faults: test-tools
	scripts/test-faults.sh

lint:
	golangci-lint run ./...
	go vet ./...

# make demo DEMO=topic runs another. The dashboard takes any free port, unless DEMO_LISTEN names one.
DEMO ?= qps
DEMO_LISTEN ?= 127.0.0.1:0
demo: build
	scripts/broker.sh run ./rabbit-qps demo $(DEMO) --listen $(DEMO_LISTEN)

demo-live: build
	scripts/broker.sh run ./rabbit-qps demo qps --live --listen $(DEMO_LISTEN)

# make bench BENCH="-runs 3 -peer 'other-sidecar start' throughput"; BENCH=-h lists the rest.
bench: build
	QPS_BINARY="$(CURDIR)/rabbit-qps" BROKER_PLUGINS=rabbitmq_shovel,rabbitmq_shovel_management \
		scripts/broker.sh run go run ./integration/bench $(BENCH)

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=rabbit-qps-$(VERSION)-$$os-$$arch; \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o dist/$$name/rabbit-qps .; \
		cp -R $(wildcard README.md LICENSE docs) dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
