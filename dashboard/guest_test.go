package dashboard

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyGuestNeedsTheSecret(t *testing.T) {
	for _, guest := range []string{"guest", "Guest"} {
		assert.ErrorIs(t, checkGuest(credentials{User: guest}, "SECRET"), errGuestNeedsLink)
		assert.ErrorIs(t, checkGuest(credentials{User: guest, GuestSecret: "SECRE"}, "SECRET"), errStaleLink)
		assert.NoError(t, checkGuest(credentials{User: guest, GuestSecret: "SECRET"}, "SECRET"))
	}
	assert.NoError(t, checkGuest(credentials{User: "operator", GuestSecret: "STALE"}, "SECRET"))
}
