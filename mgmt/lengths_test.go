package mgmt

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAKeyOwnsOnlyItsOwnQueues(t *testing.T) {
	label := func(key string) string { return fmt.Sprintf("%s_%.16x", key, sha256.Sum256([]byte(key))) }
	for queue, want := range map[string]bool{
		"qps_key_" + label("acme") + "_p0":              true,
		"qps_key_" + label("acme") + "_p3_gabcdefgh":    true,
		"qps_key_" + label("acme2") + "_p0":             false,
		"qps_key_" + label(label("acme")+"_p0") + "_p0": false,
		"qps.mail_key_" + label("acme") + "_p0":         false,
	} {
		assert.Equal(t, want, NewNames("").IsKeyQueue(queue, "acme"), queue)
	}
}
