package problem

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCannotInspectKeepsNamesAsText(t *testing.T) {
	// The function shows what the shell hands to rabbitmqctl.
	const echo = `rabbitmqctl() {
		if [ "$1" = -s ]; then printf '%s\t%s\t%s\t%s\n' / a b c 'my "v"' '^qps[._]' 'amq\.default' '.*'; else printf '<%s>' "$@"; fi
	}; `
	out, err := exec.Command("sh", "-c", echo+CannotInspect("o'neil", `my "v"`, "a.b $(echo c)").Mend).CombinedOutput()
	require.NoError(t, err, string(out))
	require.Equal(t, `<set_permissions><-p><my "v"><--><o'neil><^qps[._]|^a\.b \$\(echo c\)$><amq\.default><.*>`, string(out))
}
