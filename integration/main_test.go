// Package integration tests the built binary from outside, against a real broker. See the package rig.
package integration

import (
	"os"
	"testing"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }
