// Command rabbit-qps paces RabbitMQ messages by key, on their way to their queues.
package main

import (
	"os"

	"github.com/rabbit-qps/rabbit-qps/cli"
)

// version is set with -ldflags "-X main.version=…".
var version string

func main() {
	os.Exit(cli.Main(version))
}
