package dashboard

import (
	"net/http"
	"testing"

	"go.uber.org/goleak"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(withBroker{m}) }

type withBroker struct{ m *testing.M }

func (w withBroker) Run() int {
	defer http.DefaultClient.CloseIdleConnections()
	return rig.Main(w.m)
}
